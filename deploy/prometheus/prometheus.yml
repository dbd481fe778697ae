global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tflserve
    # If the server has an API key, add: authorization: {credentials_file: /path/to/key}
    static_configs:
      - targets: ["tflserve:8000"]
