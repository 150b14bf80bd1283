# An EFA node, like AWS's p5: each H100 shares a PCIe switch with four 100 Gb/s EFA devices.
format: gpugate-description
version: 2
cpu: {vendor: AuthenticAMD, family: 25, model: 1, name: AMD EPYC 7R13}
nvlink: nvswitch
sockets:
  - &socket
    cores: 48
    threads_per_core: 2
    memory_gib: 1024
    pci:
      - kind: switch
        count: 4
        id: "1d0f:0200"
        pcie_gen: 4
        lanes: 8
        pci:
          - {kind: nic, count: 4, id: "1d0f:efa1", link_layer: efa, gbps: 100, pcie_gen: 4, lanes: 8}
          - {kind: gpu, id: "10de:2330", model: NVIDIA H100 80GB HBM3}
  - *socket
