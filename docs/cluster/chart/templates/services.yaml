{{- $apiPort := include "neap.port" .Values.settings.api.address -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "neap.labels" . | nindent 4 }}
  ports:
    {{- range $index, $listener := .Values.settings.listeners }}
    - name: {{ include "neap.portName" $index }}
      port: {{ include "neap.port" $listener.address }}
      targetPort: {{ include "neap.portName" $index }}
    {{- end }}
---
# Apart from the clients' service, so that exposing that one does not expose the API.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "neap.name" . }}-api
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  selector: {{- include "neap.labels" . | nindent 4 }}
  ports:
    - { name: api, port: {{ $apiPort }}, targetPort: api }
---
# Names each pod, also while it drains, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "neap.name" . }}-nodes
  labels:
    {{- include "neap.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "neap.labels" . | nindent 4 }}
  ports:
    - { name: api, port: {{ $apiPort }}, targetPort: api }
