# A kubelet with no cluster, no network and no quotas.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /run/pods/manifests
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
enableServer: false
healthzPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: { memory.available: 1Mi }
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
