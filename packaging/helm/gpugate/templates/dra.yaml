{{- if include "gpugate.dra" . }}
{{- $account := printf "%s-dra" .Release.Name }}
{{- $name := printf "%s.%s.dra.gpugate.io" .Release.Name .Release.Namespace }}
{{- range list "gpu" "mig" "nic" }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ . }}.gpugate.io
  labels:
    {{- include "gpugate.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpugate.io' && device.attributes['gpugate.io'].type == '{{ . }}'
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
  - { apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get] }
  - { apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }} }
---
# A role cannot keep one node's token from the slices of other nodes and drivers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices] }
  matchConditions:
    - name: driver
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - name: spec
      expression: "(request.operation == 'DELETE' ? oldObject : object).spec"
  validations:
    - expression: >-
        variables.spec.driver == 'gpugate.io' && [variables.spec.?nodeName.orValue('')] ==
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: gpugate's DRA driver may change only its own node's ResourceSlices
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
