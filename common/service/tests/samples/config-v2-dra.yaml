format: gpugate-config
version: 2
kubernetes:
  resources:
    - { name: gpugate.io/gpu-efa, kind: gpu-nic, nics_per_gpu: 4 }
  dra:
    enabled: true
    shares: 8
    nics: [mlx5_0]
    capabilities: [all, profiling]
    allow_direct: true
