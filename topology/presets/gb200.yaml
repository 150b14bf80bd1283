# A GB200 compute tray: two Grace CPUs, each with two GPUs on NVLink-C2C and two ConnectX-7.
# The NVSwitches are in other trays of the rack, so they are not on PCI.
format: gpugate-description
version: 2
cpu: {arch: arm64, name: NVIDIA Grace}
nvlink: nvswitch
sockets:
  - &superchip
    cores: 72
    memory_gib: 480
    pci:
      - {kind: nic, count: 2, id: "15b3:1021", link_layer: infiniband, gbps: 400}
      - {kind: gpu, count: 2, id: "10de:2941", model: NVIDIA GB200}
  - *superchip
