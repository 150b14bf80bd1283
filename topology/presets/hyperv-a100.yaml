# A Hyper-V VM, like Azure's ND A100 v4: eight GPUs and eight NICs, with the switches hidden.
format: gpugate-description
version: 2
cpu: {vendor: AuthenticAMD, family: 23, model: 49, name: AMD EPYC 7V12}
platform: hyper-v
nvlink: nvswitch
sockets:
  - &node
    cores: 24
    memory_gib: 225
    pci:
      - {kind: gpu, count: 2, id: "10de:20b0", model: NVIDIA A100-SXM4-40GB, pcie_gen: 4}
      - {kind: nic, count: 2, id: "15b3:101c", link_layer: infiniband, gbps: 200, pcie_gen: 4}
  - *node
  - *node
  - *node
