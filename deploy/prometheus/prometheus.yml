# The dashboards and the alerts rely on these jobs' names. See docs/operations/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: rowtide-server
    authorization:
      credentials_file: /run/rowtide/prometheus-token
    dns_sd_configs:
      - {names: [server], type: A, port: 8470}

  - job_name: rowtide-worker
    dns_sd_configs:
      - {names: [worker], type: A, port: 9470}

  # Every server gives the same answers to CREATE METRIC's queries, so only one is asked.
  - job_name: rowtide-sql
    metrics_path: /metrics/sql
    authorization:
      credentials_file: /run/rowtide/prometheus-token
    static_configs:
      - targets: ["server:8470"]
