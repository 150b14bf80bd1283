{{- define "gpugate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpugate.labels" -}}
{{ include "gpugate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpugate.config" -}}
format: gpugate-config
version: 1
run_dir: {{ .Values.runDir | quote }}
kubernetes:
  {{- toYaml .Values.config | nindent 2 }}
{{- end }}
