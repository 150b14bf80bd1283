format: gpugate-snapshot
version: 2
assumed:
- each NUMA node is a socket with 256 GiB, and each CPU is a core
- PCIe links that the source does not give are x16, at each part's usual speed
- a NIC without a <net> has one RDMA device, whose port is up
- Amazon EFA ports run at 100 Gb/s
- nvidia_peermem is loaded, so that GPUDirect RDMA works
cpu:
  arch: x86_64
  vendor: AuthenticAMD
  family: 25
  model: 1
  name: AMD EPYC 7R13
separate_vfs: true
gpus:
- bus_id: "0000:00:01.0"
  minor: 0
  uuid: GPU-00000000-0000-4000-8000-000000000008
  compute_capability: "10.0"
  nvlinks:
  - count: 12
  - gpu: "0000:00:02.0"
    count: 6
  c2c:
    count: 5
    megabytes: 44712
  gpudirect: true
- bus_id: "0000:00:02.0"
  minor: 1
  uuid: GPU-00000001-0000-4000-8000-000000000010
  compute_capability: "10.0"
  nvlinks: []
  gpudirect: false
sys:
  bus/cpu: {}
  bus/node: {}
  bus/pci/drivers/efa: {}
  bus/pci/drivers/nvidia: {}
  class/infiniband: {}
  class/infiniband_verbs:
    abi_version: "6\n"
  class/pci_bus: {}
  "devices/pci0000:00":
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:00/0000:00:01.0":
    class: "0x030200\n"
    config: {hex: "de10412906000000000002030000000000000000000000000000000000000000000000000000000000000000de10412900000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x2941\n"
    driver: {link: "bus/pci/drivers/nvidia"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0\n"
    local_cpus: "1\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v000010DEd00002941sv000010DEsd00002941bc03sc02i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x2941\n"
    subsystem_vendor: "0x10de\n"
    uevent: {text: "PCI_CLASS=30200\nPCI_ID=10DE:2941\nPCI_SUBSYS_ID=10DE:2941\nPCI_SLOT_NAME=0000:00:01.0\nMODALIAS=pci:v000010DEd00002941sv000010DEsd00002941bc03sc02i00\n", mode: "0644"}
    vendor: "0x10de\n"
  "devices/pci0000:00/0000:00:02.0":
    class: "0x030200\n"
    config: {hex: "de10412906000000000002030000000000000000000000000000000000000000000000000000000000000000de10412900000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x2941\n"
    driver: {link: "bus/pci/drivers/nvidia"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0\n"
    local_cpus: "1\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v000010DEd00002941sv000010DEsd00002941bc03sc02i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x2941\n"
    subsystem_vendor: "0x10de\n"
    uevent: {text: "PCI_CLASS=30200\nPCI_ID=10DE:2941\nPCI_SUBSYS_ID=10DE:2941\nPCI_SLOT_NAME=0000:00:02.0\nMODALIAS=pci:v000010DEd00002941sv000010DEsd00002941bc03sc02i00\n", mode: "0644"}
    vendor: "0x10de\n"
  "devices/pci0000:00/0000:00:03.0":
    class: "0x020000\n"
    config: {hex: "0f1da1ef060000000000000200000000000000000000000000000000000000000000000000000000000000000f1da1ef00000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0xefa1\n"
    driver: {link: "bus/pci/drivers/efa"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0\n"
    local_cpus: "1\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0xefa1\n"
    subsystem_vendor: "0x1d0f\n"
    uevent: {text: "PCI_CLASS=20000\nPCI_ID=1D0F:EFA1\nPCI_SUBSYS_ID=1D0F:EFA1\nPCI_SLOT_NAME=0000:00:03.0\nMODALIAS=pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00\n", mode: "0644"}
    vendor: "0x1d0f\n"
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3":
    device: {link: "devices/pci0000:00/0000:00:03.0"}
    fw_ver: "0.0.0.0\n"
    node_desc: {text: "rdmap0s3\n", mode: "0644"}
    node_guid: "0200:00ff:fe00:0001\n"
    node_type: "7: unspecified\n"
    subsystem: {link: "class/infiniband"}
    sys_image_guid: "0200:00ff:fe00:0001\n"
    uevent: {text: "NAME=rdmap0s3\n", mode: "0644"}
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3/ports/1":
    cap_mask: "0x00010000\n"
    lid: "0x0\n"
    lid_mask_count: "0\n"
    link_layer: "Unknown\n"
    phys_state: "5: LinkUp\n"
    rate: "100 Gb/sec (4X EDR)\n"
    sm_lid: "0x0\n"
    sm_sl: "0\n"
    state: "4: ACTIVE\n"
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3/ports/1/gid_attrs/ndevs":
    "0": {errno: EINVAL}
    "1": {errno: EINVAL}
    "2": {errno: EINVAL}
    "3": {errno: EINVAL}
    "4": {errno: EINVAL}
    "5": {errno: EINVAL}
    "6": {errno: EINVAL}
    "7": {errno: EINVAL}
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3/ports/1/gid_attrs/types":
    "0": "IB/RoCE v1\n"
    "1": {errno: EINVAL}
    "2": {errno: EINVAL}
    "3": {errno: EINVAL}
    "4": {errno: EINVAL}
    "5": {errno: EINVAL}
    "6": {errno: EINVAL}
    "7": {errno: EINVAL}
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3/ports/1/gids":
    "0": "fe80:0000:0000:0000:0200:00ff:fe00:0001\n"
    "1": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "2": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "3": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "4": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "5": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "6": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "7": "0000:0000:0000:0000:0000:0000:0000:0000\n"
  "devices/pci0000:00/0000:00:03.0/infiniband/rdmap0s3/ports/1/pkeys":
    "0": "0xffff\n"
  "devices/pci0000:00/0000:00:03.0/infiniband_verbs/uverbs0":
    abi_version: "1\n"
    dev: "231:192\n"
    device: {link: "devices/pci0000:00/0000:00:03.0"}
    ibdev: "rdmap0s3\n"
    subsystem: {link: "class/infiniband_verbs"}
    uevent: {text: "MAJOR=231\nMINOR=192\nDEVNAME=infiniband/uverbs0\n", mode: "0644"}
  "devices/pci0000:00/pci_bus/0000:00":
    cpuaffinity: "1\n"
    cpulistaffinity: "0\n"
    device: {link: "devices/pci0000:00"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu:
    kernel_max: "8191\n"
    modalias: "cpu:type:x86,ven0002fam0019mod0001:feature:\n"
    offline: "\n"
    online: "0\n"
    possible: "0\n"
    present: "0\n"
  devices/system/cpu/cpu0:
    node0: {link: "devices/system/node/node0"}
    online: "1\n"
    subsystem: {link: "bus/cpu"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu/cpu0/topology:
    core_cpus: "1\n"
    core_cpus_list: "0\n"
    core_id: "0\n"
    core_siblings: "1\n"
    core_siblings_list: "0\n"
    package_cpus: "1\n"
    package_cpus_list: "0\n"
    physical_package_id: "0\n"
    thread_siblings: "1\n"
    thread_siblings_list: "0\n"
  devices/system/node:
    has_cpu: "0\n"
    has_memory: "0\n"
    has_normal_memory: "0\n"
    online: "0\n"
    possible: "0\n"
  devices/system/node/node0:
    cpu0: {link: "devices/system/cpu/cpu0"}
    cpulist: "0\n"
    cpumap: "1\n"
    distance: "10\n"
    meminfo: "Node 0 MemTotal:       268435456 kB\nNode 0 MemFree:        268435456 kB\n"
    subsystem: {link: "bus/node"}
    uevent: {text: "", mode: "0644"}
  module/nvidia_peermem:
    version: "550.163.01\n"
end: true
