# Every key.
format: gpugate-config
version: 1
run_dir: /run/a
state_dir: /var/lib/a
sysfsd: { source: gb200, metrics: "127.0.0.1:1" }
cused:
  metrics: "127.0.0.1:2"
  cdi_dir: /a/cdi
  seccomp_base: /a/base.json
  privileged: [verbs-raw, verbs-devx, profiling, fabric-imex-mgmt]
  allow_unsealed: true
  allow_unlisted_driver: true
  nvidia_tables: /a/tables
  nvidia_dirs: [/a/lib]
kubernetes:
  cdi: false
  sysfsd_only: true
  kubelet_dir: /a/kubelet
  poll_seconds: 5
  resources:
    - name: a.example/gpu
      kind: gpu
      capabilities: [utility, compute, graphics, video, display, ngx, compat32, rdma]
    - { name: a.example/nic, kind: nic, shares: 2, nics: [mlx5_0], capabilities: [verbs-query] }
    - { name: a.example/both, kind: gpu-nic, capabilities: [all, verbs] }
