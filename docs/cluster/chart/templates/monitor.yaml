{{- if .Values.serviceMonitor.enabled }}
{{- $scheme := ternary "http" "https" (empty .Values.settings.api.tls) }}
{{- $endpoint := dict "port" "api" "path" "/metrics" "scheme" $scheme -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "neap.name" . }}
  labels:
    {{- include "neap.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The alert NeapNodeDown expects the job neap-gateway.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "neap.labels" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints: {{- mergeOverwrite $endpoint .Values.serviceMonitor.endpoint | list | toYaml | nindent 4 }}
{{- end }}
