{{- define "tflserve.name" -}}
{{- ternary .Release.Name (printf "%s-tflserve" .Release.Name) (contains "tflserve" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "tflserve.selector" -}}
app.kubernetes.io/name: tflserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tflserve.metadata" -}}
name: {{ include "tflserve.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tflserve.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
