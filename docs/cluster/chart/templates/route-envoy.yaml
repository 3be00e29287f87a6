{{- if and .Values.route.parentRefs (eq .Values.route.controller "envoy") -}}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  targetRefs:
    - { group: gateway.networking.k8s.io, kind: HTTPRoute, name: {{ include "neap.name" . }} }
  timeout:
    http: { streamIdleTimeout: {{ include "neap.idleSeconds" . }}s }
  # Each is 1,024 by default, and a client holds a connection and a request for as long as it stays.
  circuitBreaker:
    maxConnections: 1000000
    maxParallelRequests: 1000000
    maxPendingRequests: 1000000
{{- end }}
