{{- if and .Values.route.parentRefs (eq .Values.route.controller "aws") -}}
apiVersion: gateway.k8s.aws/v1
kind: TargetGroupConfiguration
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
spec:
  targetReference: { name: {{ include "neap.name" . }} }
  defaultConfiguration:
    # The default is the machines, behind which the load balancer cannot tell the pods apart.
    targetType: ip
    healthCheckConfig:
      healthCheckPath: /readyz
      healthCheckInterval: 5
      healthCheckTimeout: 2
      healthyThresholdCount: 2
      unhealthyThresholdCount: 2
    targetGroupAttributes:
      - key: deregistration_delay.timeout_seconds
        value: {{ include "neap.graceSeconds" . | quote }}
{{- end }}
