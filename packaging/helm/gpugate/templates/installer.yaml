{{- $installer := .Values.installer | default dict }}
{{- if $installer.enabled }}
{{- $own := dict "format" "gpugate-config" "version" 2 "run_dir" .Values.runDir }}
{{- $_ := set $own "kubernetes" (dict "kubelet_dir" .Values.config.kubelet_dir) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-installer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: {{ .Chart.Name }}-installer
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      hostPID: true
      # It needs no network, and so can run before the node has its own.
      hostNetwork: true
      {{- include "gpugate.placement" . | nindent 6 }}
      initContainers:
        - name: install
          {{- include "gpugate.image" . | nindent 10 }}
          command: [/usr/share/gpugate/install-node, {{ $installer.remove | ternary "remove" "install" }}]
          env:
            - { name: GPUGATE_DIR, value: {{ quote $installer.dir }} }
            - { name: GPUGATE_CONFIG, value: {{ merge $own ($installer.config | default dict) | toYaml | quote }} }
            - { name: GPUGATE_ENGINE, value: {{ quote $installer.engine }} }
            - { name: GPUGATE_ENGINE_FILE, value: {{ quote $installer.engineFile }} }
            - { name: GPUGATE_ENGINE_UNIT, value: {{ quote $installer.engineUnit }} }
            - { name: GPUGATE_IS_DEFAULT, value: {{ (.Values.runtimeClass | default dict).isDefault | default false | quote }} }
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: { privileged: true, runAsUser: 0 }
      # A DaemonSet's pod must go on running. After a reboot it installs again.
      terminationGracePeriodSeconds: 1
      containers:
        - name: idle
          {{- include "gpugate.image" . | nindent 10 }}
          command: [sleep, 36500d]
          resources:
            requests: { cpu: 1m, memory: 1Mi }
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
{{- end }}
