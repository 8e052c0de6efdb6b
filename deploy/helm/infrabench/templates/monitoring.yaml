{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "infrabench.labels" (dict "root" . "part" "collector") | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard-{{ base $path | trimSuffix ".json" }}
  labels: {{- toYaml $.Values.monitoring.dashboardLabels | nindent 4 }}
data:
  infrabench-{{ base $path }}: {{ $.Files.Get $path | quote }}
{{- end }}
{{- end }}
