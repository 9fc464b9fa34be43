apiVersion: 1
providers:
  - name: covenant-stream
    type: file
    options:
      path: /etc/grafana/dashboards
