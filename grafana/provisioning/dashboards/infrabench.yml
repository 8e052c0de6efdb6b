apiVersion: 1
providers:
  - name: infrabench
    folder: infrabench
    type: file
    options:
      path: /etc/infrabench/dashboards
