{{/* Helm's own toToml writes a value file's 750 as 750.0, which the gateway refuses. */}}

{{/* A table as lines with dotted keys. It takes a prefix and the table. */}}
{{- define "neap.toml" }}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
  {{- $path := print $prefix (include "neap.tomlKey" $key) }}
  {{- if and (kindIs "map" $value) $value }}
    {{- include "neap.toml" (list (print $path ".") $value) }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- printf "%s = %s\n" $path (include "neap.tomlValue" $value) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "neap.tomlKey" }}
{{- if regexMatch "^[A-Za-z0-9_-]+$" . }}{{ . }}{{ else }}{{ toRawJson . }}{{ end }}
{{- end }}

{{- define "neap.tomlValue" }}
{{- $items := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $items = append $items (printf "%s = %s" (include "neap.tomlKey" $key) (include "neap.tomlValue" $value)) }}
    {{- end }}
  {{- end }}
  {{- printf "{%s}" (join ", " $items) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $items = append $items (include "neap.tomlValue" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $items) }}
{{- else }}
  {{- toRawJson . }}
{{- end }}
{{- end }}
