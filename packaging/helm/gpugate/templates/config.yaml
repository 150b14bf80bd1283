apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-device-plugin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "gpugate.config" . | nindent 4 }}
