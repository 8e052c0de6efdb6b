# Prometheus and Grafana for a collector on this host. Both listen on loopback only.
#   docker compose -f deploy/compose.yml up -d    then open http://127.0.0.1:3000
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/infrabench/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ../grafana:/etc/infrabench:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/infrabench/dashboards/fleet.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/infrabench/dashboards:ro
      - grafana:/var/lib/grafana
volumes:
  prometheus:
  grafana:
