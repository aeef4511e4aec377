# For a job on this machine. Add a target for each further machine.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml, alerts.yml]

scrape_configs:
  - job_name: fifojoin # The alert FifojoinDown looks for this name.
    static_configs:
      - targets: ["127.0.0.1:9464"]
