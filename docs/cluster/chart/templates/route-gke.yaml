{{- if and .Values.route.parentRefs (eq .Values.route.controller "gke") -}}
# GKE's Gateway does not read the readiness probe. It would ask for /, which is not found.
apiVersion: networking.gke.io/v1
kind: HealthCheckPolicy
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  targetRef: { group: "", kind: Service, name: {{ include "neap.name" . }} }
  default:
    checkIntervalSec: 2
    timeoutSec: 2
    healthyThreshold: 2
    unhealthyThreshold: 2
    config:
      type: HTTP
      httpHealthCheck: { portSpecification: USE_SERVING_PORT, requestPath: /readyz }
---
apiVersion: networking.gke.io/v1
kind: GCPBackendPolicy
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  targetRef: { group: "", kind: Service, name: {{ include "neap.name" . }} }
  default:
    # It bounds a whole stream, however busy, and is 30 s by default. Google advises against more than a day.
    timeoutSec: 86400
    # By default, a pod that terminates is given no time for its connections.
    connectionDraining:
      drainingTimeoutSec: {{ include "neap.graceSeconds" . }}
{{- end }}
