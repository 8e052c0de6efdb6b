{{- /* Made on install and kept on upgrade. Agents get only their own token. */ -}}
{{- $name := .Release.Name }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-collector" $name) }}
{{- $data := $kept.data | default dict }}
{{- if not $data }}
{{- $tls := genSelfSignedCert "infrabench-collector" nil (list "infrabench-collector") 36500 }}
{{- $_ := set $data "tls.crt" ($tls.Cert | b64enc) }}
{{- $_ := set $data "tls.key" ($tls.Key | b64enc) }}
{{- $address := printf "%s-collector.%s.svc:7443" $name .Release.Namespace }}
{{- range $role := list "agent" "admin" }}
{{- $join := dict "version" 1 "role" $role "addresses" (list $address) "server_name" "infrabench-collector" "authority" $tls.Cert "token" (randAlphaNum 43) }}
{{- $_ := set $data (printf "%s.join" $role) ($join | toJson | b64enc) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-collector
data: {{- toYaml $data | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-agent
data:
  agent.join: {{ get $data "agent.join" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-config
data:
  config.toml: {{ .Values.config | quote }}
