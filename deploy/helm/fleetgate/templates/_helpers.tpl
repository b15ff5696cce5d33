{{- define "fleetgate.name" -}}
{{ contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "fleetgate.labels" -}}
{app.kubernetes.io/name: {{ .Chart.Name }}, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "fleetgate.metadata" -}}
{namespace: {{ quote .Release.Namespace }}, name: {{ include "fleetgate.name" . }}, labels: {{ include "fleetgate.labels" . }}}
{{- end }}

{{- /* A role and its binding, given root, suffix, namespace (empty for the whole cluster), and rules or an existing role. */}}
{{- define "fleetgate.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s:%s:%s" .root.Release.Namespace (include "fleetgate.name" .root) .suffix }}
{{- $metadata := dict "name" $name "labels" (include "fleetgate.labels" .root | fromYaml) }}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ .rules }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ default $name .role | quote }}}
subjects:
- {kind: ServiceAccount, namespace: {{ quote .root.Release.Namespace }}, name: {{ include "fleetgate.name" .root }}}
{{- end }}
