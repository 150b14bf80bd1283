{{- define "gpugate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpugate.labels" -}}
{{ include "gpugate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpugate.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpugate.placement" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end }}

{{/* Empty unless the DRA driver is on. */}}
{{- define "gpugate.dra" -}}
{{ if (.Values.config.dra | default dict).enabled }}true{{ end }}
{{- end }}

{{- define "gpugate.config" -}}
format: gpugate-config
version: 1
run_dir: {{ .Values.runDir | quote }}
kubernetes:
  {{- /* An earlier release's image does not know the key dra. */}}
  {{- toYaml (include "gpugate.dra" . | empty | ternary (omit .Values.config "dra") .Values.config) | nindent 2 }}
{{- end }}
