rule_files:
  - viewfuse.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rule for a server that is down looks for this name.
  - job_name: viewfuse
    # A busy server takes up to 5 s to answer, and the time-out may not exceed the interval.
    scrape_interval: 5s
    scrape_timeout: 5s
    static_configs:
      - targets: ["fusion:9470"]
        labels: {server: main}
