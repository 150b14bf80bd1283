image:
  # Build it from packaging/image, and name your copy here.
  repository: registry.example/gpugate-device-plugin
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The nodes' run_dir.
runDir: /run/gpugate

# The section `kubernetes` of the configuration. See docs/kubernetes.md.
config:
  # containerd 1.7 needs `enable_cdi = true` for this.
  cdi: true
  sysfsd_only: false
  kubelet_dir: /var/lib/kubelet
  resources:
    - { name: gpugate.io/gpu, kind: gpu }
    - { name: gpugate.io/nic, kind: nic }
    - { name: gpugate.io/gpu-nic, kind: gpu-nic }
  # Dynamic Resource Allocation, for Kubernetes 1.34 or later. See docs/dra.md.
  dra:
    enabled: false

logLevel: info

# For nodes on which `gpugate-runtime register` has run. See docs/runtime.md.
runtimeClass:
  # A pod with `runtimeClassName: gpugate` needs no seccomp profile.
  enabled: true
  # Set this only if the runtime is the default on every node of nodeSelector. A pod that
  # names no class then needs no profile either.
  isDefault: false

admissionPolicy:
  # Without it, one container can hand a real device file to another that nothing filters.
  enabled: true
  # Or [Warn, Audit], to try it out.
  actions: [Deny]
  # With dra, the policy covers every pod that has a ResourceClaim, as it cannot tell whose.
  # Leave out only namespaces that you trust.
  namespaceSelector: {}

# For nodes that cannot have the package. See docs/kubernetes.md.
installer:
  enabled: false
  # Takes gpugate off the nodes again.
  remove: false
  # A directory on the node that can be written to, and run from.
  dir: /opt/gpugate
  # containerd or crio; or "", to register the runtime with neither.
  engine: containerd
  # The engine's configuration and its systemd unit, if not the usual ones.
  engineFile: ""
  engineUnit: ""
  # The nodes' /etc/gpugate/config.yaml.
  config:
    cused:
      require_profile: true

# The plugin and the installer run on these nodes; label them.
nodeSelector:
  gpugate.io/node: "true"
tolerations:
  - { operator: Exists, effect: NoSchedule }
affinity: {}
priorityClassName: system-node-critical
resources:
  requests: { cpu: 10m, memory: 32Mi }
