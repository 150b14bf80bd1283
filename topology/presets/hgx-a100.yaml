# An HGX A100 node: two GPUs and two ConnectX-6 share each PCIe switch.
# The layout is typical of the class; it is no vendor's exact board.
format: gpugate-description
version: 2
cpu: {vendor: AuthenticAMD, family: 23, model: 49, name: AMD EPYC 7742}
nvlink: nvswitch
sockets:
  - cores: 64
    threads_per_core: 2
    memory_gib: 1024
    pci:
      - &rails
        kind: switch
        count: 2
        id: "1000:c010"
        pcie_gen: 4
        pci:
          - {kind: gpu, count: 2, id: "10de:20b2", model: NVIDIA A100-SXM4-80GB, pcie_gen: 4}
          - {kind: nic, count: 2, id: "15b3:101b", link_layer: infiniband, gbps: 200, pcie_gen: 4}
  - cores: 64
    threads_per_core: 2
    memory_gib: 1024
    pci:
      - *rails
      - {kind: nvswitch, count: 6, id: "10de:1af1", pcie_gen: 3, lanes: 2}
