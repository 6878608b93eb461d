global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: governed-memory
    static_configs:
      - targets: ["memory:9464"]
