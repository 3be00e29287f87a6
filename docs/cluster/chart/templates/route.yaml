{{- if .Values.route.parentRefs }}
{{- $clients := first .Values.settings.listeners }}
{{- if or $clients.tls $clients.proxy_protocol (eq ($clients.transport | default "") "tcp") }}
  {{- fail "the route leads to the first of settings.listeners, which must speak plain HTTP" }}
{{- end }}
{{- $prefix := dig "clients" "path_prefix" "" .Values.settings | trimSuffix "/" -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  parentRefs: {{- toYaml .Values.route.parentRefs | nindent 4 }}
  {{- with .Values.route.hostnames }}
  hostnames: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - matches:
        - path: { type: PathPrefix, value: "{{ $prefix }}/connection" }
        - path: { type: PathPrefix, value: "{{ $prefix }}/emulation" }
      backendRefs:
        - name: {{ include "neap.name" . }}
          port: {{ include "neap.port" $clients.address }}
      {{- /* GKE and AWS do not support this field, and GKE refuses a route that has it. */}}
      {{- if not (has .Values.route.controller (list "gke" "aws")) }}
      # A stream is one endless response, which Envoy would otherwise end after 15 s.
      timeouts: { request: 0s }
      {{- end }}
{{- end }}
