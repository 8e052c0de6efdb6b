image: ""  # required; built from deploy/Dockerfile

# TOML for the collector and the agents; see docs/monitoring.md.
config: ""
besideDcgm: false  # leave out the series that dcgm-exporter gives
# Lets the collector taint nodes and set their condition. Also set drain in the config, and put
# kubectl in the image.
allowDrain: false

collector:
  storage: 20Gi
  storageClassName: ""
  resources:
    requests: {cpu: 200m, memory: 256Mi}

agent:
  nodeSelector: {}
  runtimeClassName: ""  # nvidia, unless that is the nodes' default runtime
  interval: 10
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: amd.com/gpu, operator: Exists}
    - {key: infrabench.io/unhealthy, operator: Exists}
  resources:
    requests: {cpu: 10m, memory: 128Mi}

# For kube-prometheus-stack. Its Prometheus selects objects by the label of its release.
monitoring:
  enabled: true
  labels: {release: kube-prometheus-stack}
  dashboardLabels: {grafana_dashboard: "1"}
