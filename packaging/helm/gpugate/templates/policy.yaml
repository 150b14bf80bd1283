{{- if and .Values.admissionPolicy.enabled (not .Values.config.sysfsd_only) }}
{{- $names := list }}
{{- range .Values.config.resources }}
{{- $names = append $names .name }}
{{- end }}
{{- $runtime := .Values.runtimeClass | default dict }}
{{- $classes := list }}
{{- if $runtime.enabled }}
{{- $classes = append $classes "gpugate" }}
{{- end }}
{{- if $runtime.isDefault }}
{{- $classes = append $classes "" }}
{{- end }}
{{- $name := printf "%s.%s.seccomp.gpugate.io" .Release.Name .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # No other update can add a container or change its security context.
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers] }
  variables:
    - name: all
      expression: >-
        dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))
        + dyn(object.spec.?ephemeralContainers.orValue([]))
    - name: bound
      expression: >-
        {{- if include "gpugate.dra" . }}
        size(object.spec.?resourceClaims.orValue([])) > 0 ||
        {{- end }}
        variables.all.exists(c, {{ toJson $names }}.exists(name,
        string(c.?resources.?limits[?name].orValue('0')) != '0')) ? variables.all : []
    # gpugate-runtime adds the rules to every container of such a pod.
    - name: wrapped
      expression: >-
        object.spec.?runtimeClassName.orValue('') in {{ toJson $classes }}
    # A container's own profile replaces the pod's.
    - name: unfiltered
      expression: >-
        variables.bound.filter(c,
        !dyn(c).?securityContext.?seccompProfile.or(dyn(object.spec).?securityContext.?seccompProfile)
        .optMap(p, p.type == 'Localhost' && p.localhostProfile == 'gpugate.json').orValue(false)
        ).map(c, string(c.name))
    - name: privileged
      expression: >-
        variables.bound.filter(c, c.?securityContext.?privileged.orValue(false) == true).map(c, string(c.name))
  validations:
    - expression: variables.wrapped || size(variables.unfiltered) == 0
      reason: Forbidden
      message: "every container of a pod that uses gpugate needs securityContext.seccompProfile: {type: Localhost, localhostProfile: gpugate.json}{{ if $runtime.enabled }}, unless the pod has runtimeClassName: gpugate{{ end }}"
      messageExpression: >-
        'container ' + variables.unfiltered[0] + ' is in a pod that uses gpugate, and so needs
        securityContext.seccompProfile: {type: Localhost, localhostProfile: gpugate.json}
        {{- if $runtime.enabled }}, unless the pod has runtimeClassName: gpugate{{ end }}'
    # Its containers could trace the sandbox, which only gpugate-runtime can give the rules.
    - expression: >-
        variables.wrapped || size(variables.bound) == 0 || !object.spec.?shareProcessNamespace.orValue(false)
      reason: Forbidden
      message: a pod that uses gpugate may have shareProcessNamespace only under gpugate's runtime
    # There runc cannot make nodes, and fails on any that the host lacks.
    - expression: variables.wrapped || size(variables.bound) == 0 || object.spec.?hostUsers.orValue(true)
      reason: Forbidden
      message: "a pod that uses gpugate may have hostUsers: false only under gpugate's runtime"
    - expression: size(variables.privileged) == 0
      reason: Forbidden
      message: no container of a pod that uses gpugate may be privileged
      messageExpression: >-
        'container ' + variables.privileged[0] + ' is in a pod that uses gpugate, and so cannot be
        privileged, which turns the seccomp profile off'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  {{- with .Values.admissionPolicy.namespaceSelector }}
  matchResources:
    namespaceSelector: {{ toJson . }}
  {{- end }}
  validationActions: {{ toJson .Values.admissionPolicy.actions }}
{{- end }}
