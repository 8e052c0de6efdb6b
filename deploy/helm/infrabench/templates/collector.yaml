{{- $labels := include "infrabench.labels" (dict "root" . "part" "collector") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-collector
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: 7443}
    - {name: metrics, port: 9477}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-collector
automountServiceAccountToken: {{ .Values.allowDrain }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-collector
spec:
  serviceName: {{ .Release.Name }}-collector
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {checksum/config: {{ sha256sum .Values.config | quote }}}
    spec:
      serviceAccountName: {{ .Release.Name }}-collector
      # On every mount, fsGroup would otherwise open the private files to the group.
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: collector
          image: {{ required "set image to one built from deploy/Dockerfile" .Values.image | quote }}
          command:
            - infrabench
            - collector
            - --state=/state/collector
            - --config=/config/config.toml
            - --listen=:7443
            - --metrics=0.0.0.0:9477
            - --advertise=infrabench-collector
            - --tokens-from=/secret
            - --tls-cert=/secret/tls.crt
            - --tls-key=/secret/tls.key
            - --tls-ca=/secret/tls.crt
            {{- if .Values.besideDcgm }}
            - --beside-dcgm
            {{- end }}
          env: [{name: HOME, value: /state}]
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9477}
          readinessProbe: {tcpSocket: {port: grpc}}
          resources: {{- toYaml .Values.collector.resources | nindent 12 }}
          securityContext: {{- include "infrabench.locked" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - {name: secret, secret: {secretName: {{ .Release.Name }}-collector, defaultMode: 288}}
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.collector.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.collector.storage }}}}
{{- if .Values.allowDrain }}
{{- $role := printf "%s-%s-drain" .Release.Namespace .Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-collector, namespace: {{ .Release.Namespace }}}
{{- end }}
