# For docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml, alerts.yml]

scrape_configs:
  - job_name: fifojoin
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
