# A PCIe-only box: on each socket, four L40S and one RoCE NIC share a switch. No NVLink.
format: gpugate-description
version: 2
cpu: {vendor: GenuineIntel, family: 6, model: 143, name: Intel Xeon Gold 6430}
nvlink: none
sockets:
  - &socket
    cores: 32
    threads_per_core: 2
    memory_gib: 512
    pci:
      - kind: switch
        pci:
          - {kind: gpu, count: 4, id: "10de:26b9", model: NVIDIA L40S, pcie_gen: 4}
          - {kind: nic, id: "15b3:1021", link_layer: ethernet, gbps: 200}
  - *socket
