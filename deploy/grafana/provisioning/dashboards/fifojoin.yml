apiVersion: 1
providers:
  - name: fifojoin
    type: file
    options:
      path: /etc/grafana/dashboards
