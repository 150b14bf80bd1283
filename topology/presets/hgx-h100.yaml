# An HGX H100 node: each GPU shares a PCIe switch with one ConnectX-7.
# The layout is typical of the class; it is no vendor's exact board.
format: gpugate-description
version: 2
cpu: {vendor: GenuineIntel, family: 6, model: 143, name: Intel Xeon Platinum 8480}
nvlink: nvswitch
sockets:
  - cores: 56
    threads_per_core: 2
    memory_gib: 1024
    pci:
      - &rails
        kind: switch
        count: 4
        pci:
          - {kind: gpu, id: "10de:2330", model: NVIDIA H100 80GB HBM3, pcie_gen: 5, lanes: 16}
          - {kind: nic, id: "15b3:1021", link_layer: infiniband, gbps: 400}
      - {kind: nvswitch, count: 4}
  - cores: 56
    threads_per_core: 2
    memory_gib: 1024
    pci:
      - *rails
