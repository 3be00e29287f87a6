{{/* What follows from the release's name and from the settings. */}}

{{- define "neap.name" -}}
{{ .Release.Name }}-gateway
{{- end }}

{{- define "neap.labels" -}}
app.kubernetes.io/name: neap-gateway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The port of an address. */}}
{{- define "neap.port" -}}
{{ splitList ":" . | last }}
{{- end }}

{{/* The name of the port of the listener with this index. */}}
{{- define "neap.portName" -}}
{{ if eq . 0 }}clients{{ else }}clients-{{ . }}{{ end }}
{{- end }}

{{/* A duration of the settings in seconds, rounded up. */}}
{{- define "neap.seconds" -}}
{{- $text := toString . | nospace }}
{{- if not (regexMatch "^([0-9]+(ms|s|m|h))+$" $text) }}
  {{- fail (printf "the chart cannot read the duration %q; write it in h, m, s and ms, such as 1m 30s" (toString .)) }}
{{- end }}
{{- $millis := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" $text -1 }}
  {{- $unit := get (dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000) (regexFind "[a-z]+" .) }}
  {{- $millis = add $millis (mul (regexFind "[0-9]+" . | atoi) $unit) }}
{{- end }}
{{- div (add $millis 999) 1000 }}
{{- end }}

{{/* How long Kubernetes and the load balancer wait for a pod that drains. */}}
{{- define "neap.graceSeconds" -}}
{{ include "neap.seconds" (dig "drain" "deadline" "25s" .Values.settings) | add 10 }}
{{- end }}

{{/* How long a load balancer lets a connection be silent. It covers two pings. */}}
{{- define "neap.idleSeconds" -}}
{{ include "neap.seconds" (dig "clients" "ping_interval" "25s" .Values.settings) | mul 2 | add 10 }}
{{- end }}
