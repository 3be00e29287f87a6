{{- $settings := .Values.settings }}
{{- $clients := first $settings.listeners }}
{{- $apiScheme := ternary "HTTPS" "HTTP" (not (empty $settings.api.tls)) }}
{{- $dataDir := $settings.data_dir | default "/var/lib/neap" -}}
# The gateways keep no state. But a Deployment does not wait for a terminating pod, so its drains
# overlap and their rates add up. A StatefulSet replaces a pod only when the last is back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "neap.name" . }}-nodes
  replicas: {{ .Values.replicas }}
  podManagementPolicy: OrderedReady
  updateStrategy: { type: RollingUpdate }
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels: {{- include "neap.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "neap.labels" . | nindent 8 }}
      annotations:
        # With this, changed settings replace the pods as a new image does.
        checksum/settings: {{ include "neap.toml" (list "" $settings) | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      terminationGracePeriodSeconds: {{ include "neap.graceSeconds" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "neap.labels" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: gateway
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: [serve, --config, /etc/neap/neap.toml]
          ports:
            {{- range $index, $listener := $settings.listeners }}
            - name: {{ include "neap.portName" $index }}
              containerPort: {{ include "neap.port" $listener.address }}
            {{- end }}
            - name: api
              containerPort: {{ include "neap.port" $settings.api.address }}
          env:
            - name: NEAP_DATA_DIR
              value: {{ quote $dataDir }}
            {{- range $name, $key := .Values.secret.env }}
            {{- if $key }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: { name: {{ quote $.Values.secret.name }}, key: {{ quote $key }} }
            {{- end }}
            {{- end }}
            {{- if .Values.redis.enabled }}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.secret.name }}, key: {{ quote .Values.redis.passwordKey }} }
            - name: NEAP_ENGINE__URL
              value: redis://:$(REDIS_PASSWORD)@{{ .Release.Name }}-redis:6379
            {{- end }}
            {{- if not (hasKey $settings "threads") }}
            # Without a CPU limit, the default is a loop for each core of the machine.
            - name: NEAP_THREADS
              valueFrom: { resourceFieldRef: { resource: requests.cpu } }
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          readinessProbe:
            {{- if or $clients.proxy_protocol (eq ($clients.transport | default "") "tcp") }}
            # The kubelet cannot speak to this listener.
            httpGet: { path: /readyz, port: api, scheme: {{ $apiScheme }} }
            {{- else }}
            # GKE's Ingress takes its health check from a probe of the serving port, or else asks for /.
            httpGet: { path: /readyz, port: clients, scheme: {{ if $clients.tls }}HTTPS{{ else }}HTTP{{ end }} }
            {{- end }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /readyz, which fails in a drain.
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $apiScheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/neap, readOnly: true }
            - { name: data, mountPath: {{ quote $dataDir }} }
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: settings, configMap: { name: {{ include "neap.name" . }} } }
        - { name: data, emptyDir: {} }
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
# Evictions, as by `kubectl drain`, also take one pod at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "neap.labels" . | nindent 6 }}
