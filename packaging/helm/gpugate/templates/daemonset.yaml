{{- $kubelet := .Values.config.kubelet_dir }}
{{- $dirs := list "device-plugins" "pod-resources" }}
{{- if not .Values.config.sysfsd_only }}
{{- $dirs = append $dirs "seccomp" }}
{{- end }}
{{- $dra := include "gpugate.dra" . }}
{{- if $dra }}
{{- $dirs = concat $dirs (list "plugins_registry" "plugins/gpugate.io") }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-device-plugin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpugate.labels" . | nindent 8 }}
      annotations:
        # The plugin reads its configuration once, so a change must replace the pod.
        gpugate.io/config: {{ include "gpugate.config" . | sha256sum | quote }}
    spec:
      {{- if $dra }}
      serviceAccountName: {{ .Release.Name }}-dra
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      {{- include "gpugate.placement" . | nindent 6 }}
      containers:
        - name: plugin
          {{- include "gpugate.image" . | nindent 10 }}
          command: [/usr/bin/gpugate-device-plugin, --config, /etc/gpugate/config.yaml]
          env:
            - { name: GPUGATE_LOG, value: {{ quote .Values.logLevel }} }
            {{- if $dra }}
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            {{- end }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The sockets admit root only.
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/gpugate, readOnly: true }
            - name: run
              mountPath: {{ quote .Values.runDir }}
              readOnly: true
              # So that the pod keeps no view mounted that sysfsd has removed.
              mountPropagation: HostToContainer
            {{- range $dirs }}
            - name: {{ regexReplaceAll "[^a-z]" . "-" }}
              mountPath: "{{ $kubelet }}/{{ . }}"
              readOnly: {{ eq . "pod-resources" }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ .Release.Name }}-device-plugin }
        - name: run
          hostPath: { path: {{ quote .Values.runDir }}, type: Directory }
        {{- range $dirs }}
        - name: {{ regexReplaceAll "[^a-z]" . "-" }}
          hostPath:
            # kubelet's --root-dir does not move its device-plugins.
            path: "{{ eq . "device-plugins" | ternary "/var/lib/kubelet" $kubelet }}/{{ . }}"
            type: {{ has . (list "seccomp" "plugins/gpugate.io") | ternary "DirectoryOrCreate" "Directory" }}
        {{- end }}
