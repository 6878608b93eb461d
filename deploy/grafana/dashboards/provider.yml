apiVersion: 1
providers:
  - name: governed-memory
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
