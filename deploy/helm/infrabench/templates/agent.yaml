{{- $labels := include "infrabench.labels" (dict "root" . "part" "agent") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {checksum/config: {{ sha256sum .Values.config | quote }}}
    spec:
      automountServiceAccountToken: false
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.agent.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.agent.tolerations | nindent 8 }}
      containers:
        - name: agent
          image: {{ quote .Values.image }}
          command:
            - infrabench
            - agent
            - --join=/secret/agent.join
            - --node=$(NODE_NAME)
            - --state=/state
            - --config=/config/config.toml
            - --interval={{ .Values.agent.interval }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # It sees every GPU without requesting any, as dcgm-exporter does.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: HOME, value: /tmp}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          # Root with no capabilities, since the kubelet makes the host directory as root.
          securityContext: {{- include "infrabench.locked" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        # The node's key must outlive the pod.
        - {name: state, hostPath: {path: /var/lib/infrabench-{{ .Release.Name }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        - {name: secret, secret: {secretName: {{ .Release.Name }}-agent, defaultMode: 256}}
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
