global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - rules/infrabench.yml
scrape_configs:
  - job_name: infrabench
    static_configs:
      - targets: ["127.0.0.1:9477"]  # one for each collector
