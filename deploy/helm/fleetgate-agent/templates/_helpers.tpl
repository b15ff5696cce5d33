{{- define "agent.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "agent.labels" -}}
{app.kubernetes.io/name: {{ .Chart.Name }}, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "agent.metadata" -}}
{namespace: {{ quote .Release.Namespace }}, name: {{ include "agent.name" . }}, labels: {{ include "agent.labels" . }}}
{{- end }}
