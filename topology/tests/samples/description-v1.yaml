# Uses every key of version 1. Never change it: later releases must go on reading it.
format: gpugate-description
version: 1
sockets:
  - cores: 1
    threads_per_core: 2
    memory_gib: 128
    pci:
      - kind: switch
        id: "1000:c010"
        pcie_gen: 4
        pci:
          - {kind: gpu, count: 2, id: "10de:20b2", model: NVIDIA A100-SXM4-80GB, pcie_gen: 4, lanes: 8}
          - {kind: nic, id: "15b3:101b", link_layer: ethernet, gbps: 200}
  - cores: 1
    pci:
      - {kind: nvswitch}
