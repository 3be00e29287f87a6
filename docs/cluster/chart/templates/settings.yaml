{{- $settings := .Values.settings }}
{{- range list "api.key" "auth.hmac_secret" "auth.hmac_previous_secret" "auth.subscription.hmac_secret" "auth.subscription.hmac_previous_secret" "backend.secret" }}
  {{- $value := $settings }}
  {{- range splitList "." . }}{{ $value = get ($value | default dict) . }}{{ end }}
  {{- if $value }}
    {{- fail (printf "settings.%s would be stored in a ConfigMap; name NEAP_%s in secret.env" . (replace "." "__" . | upper)) }}
  {{- end }}
{{- end }}
{{- $hasRedis := eq (dig "engine" "kind" "memory" $settings) "redis" }}
{{- $hasUrl := or (dig "engine" "url" "" $settings) (get .Values.secret.env "NEAP_ENGINE__URL") }}
{{- if and (not $hasRedis) (gt (int .Values.replicas) 1) }}
  {{- fail "several replicas need settings.engine.kind: redis" }}
{{- else if and .Values.redis.enabled (or $hasUrl (not $hasRedis)) }}
  {{- fail "the gateway would not use the chart's Redis; set redis.enabled: false" }}
{{- else if and $hasRedis (not .Values.redis.enabled) (not $hasUrl) }}
  {{- fail "without the chart's Redis, name NEAP_ENGINE__URL in secret.env, or set settings.engine.url" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "neap.name" . }}
  labels: {{- include "neap.labels" . | nindent 4 }}
data:
  neap.toml: |
    {{- include "neap.toml" (list "" $settings) | trim | nindent 4 }}
