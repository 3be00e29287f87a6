{{- define "neap.redisLabels" -}}
app.kubernetes.io/name: redis
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- if .Values.redis.enabled }}
{{- $name := print .Release.Name "-redis" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "neap.redisLabels" . | nindent 4 }}
data:
  redis.conf: {{ quote .Values.redis.config }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "neap.redisLabels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "neap.redisLabels" . | nindent 6 }}
  template:
    metadata:
      # No version is among these, since a restart of Redis costs history.
      labels: {{- include "neap.redisLabels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum .Values.redis.config | quote }}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          args: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.secret.name }}, key: {{ quote .Values.redis.passwordKey }} }
          ports:
            - { name: redis, containerPort: 6379 }
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/redis, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: {{ $name }} } }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "neap.redisLabels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "neap.redisLabels" . | nindent 4 }}
  ports:
    - { name: redis, port: 6379, targetPort: redis }
{{- end }}
