format: gpugate-snapshot
version: 2
gpus:
- {bus_id: "0000:02:00.0", minor: 0, nvlinks: [{count: 2}, {gpu: "0000:09:00.0", count: 1}]}
sys:
  bus/pci/slots/1: {address: "0000:02:00\n"}
  devices/pci0000:00/0000:00:01.0: {class: "0x060400\n", vendor: "0x1000\n", numa_node: "0\n"}
  devices/pci0000:00/0000:00:01.0/0000:01:00.0: {class: "0x020000\n", vendor: "0x15b3\n"}
  devices/pci0000:00/0000:00:01.0/0000:01:00.2:
    class: "0x020000\n"
    max_link_speed: "8 GT/s\n"
    max_link_width: "8\n"
    physfn: {link: devices/pci0000:00/0000:00:01.0/0000:01:00.0}
  devices/pci0000:00/0000:00:01.0/0000:01:00.2/infiniband/hca/ports/1: {state: "4: ACTIVE\n", rate: "25 Gb/sec\n"}
  devices/pci0000:00/0000:00:01.0/0000:01:00.2/infiniband/hca/ports/1/gid_attrs/ndevs: {"0": "eth0\n", "1": {errno: EINVAL}}
  devices/pci0000:00/0000:00:01.0/0000:01:00.2/infiniband_verbs/uverbs0: {dev: "231:192\n", uevent: "MAJOR=231\n"}
  devices/pci0000:00/0000:00:01.0/0000:01:00.2/net/eth0: {master: {link: devices/virtual/net/bond0}}
  devices/pci0000:00/0000:02:00.0:
    class: "0x030200\n"
    vendor: "0x10de\n"
    device: "0x20b0\n"
    config: {hex: "de10b020", mode: "0644"}
    iommu_group: {link: kernel/iommu_groups/1}
  devices/system/cpu: {modalias: "cpu:type:x86,ven0000fam0006mod008F:feature:\n"}
  devices/system/node/node0: {cpumap: "0f\n", meminfo: "Node 0 MemTotal: 1048576 kB\n"}
  devices/virtual/infiniband/rxe0: {parent: "bond0\n"}
  devices/virtual/misc/rdma_cm: {dev: "10:58\n", subsystem: {link: class/misc}}
  devices/virtual/net/bond0: {lower_eth0: {link: devices/pci0000:00/0000:00:01.0/0000:01:00.2/net/eth0}}
  devices/virtual/net/bond0/bonding: {slaves: "eth0\n"}
  kernel/iommu_groups/1: {type: "DMA\n"}
  kernel/pci_switch_link/virtual_switch_links/0000:00:01.0: {"0000:02:00.0": "1\n"}
  module/nvidia: {taint: "POE\n"}
end: true
