format: gpugate-snapshot
version: 1
gpus:
- bus_id: "0000:13:00.0"
  minor: 0
  uuid: GPU-00000000-0000-4000-8000-000000001300
  model: NVIDIA A100-SXM4-80GB
- bus_id: "0000:14:00.0"
  minor: 1
  uuid: GPU-00000001-0000-4000-8000-000000001400
  model: NVIDIA A100-SXM4-80GB
sys:
  bus/cpu: {}
  bus/node: {}
  bus/pci/drivers/mlx5_core: {}
  bus/pci/drivers/nvidia: {}
  bus/pci/drivers/nvidia-nvswitch: {}
  bus/pci/drivers/pcieport: {}
  class/infiniband: {}
  class/infiniband_mad:
    abi_version: "5\n"
  class/infiniband_verbs:
    abi_version: "6\n"
  class/net: {}
  class/pci_bus: {}
  "devices/pci0000:10":
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0":
    class: "0x060400\n"
    config: {hex: "86802a35060000000000040600000100000000000000000010111500f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x352a\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v00008086d0000352Asv00008086sd0000352Abc06sc04i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x352a\n"
    subsystem_vendor: "0x8086\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=8086:352A\nPCI_SUBSYS_ID=8086:352A\nPCI_SLOT_NAME=0000:10:01.0\nMODALIAS=pci:v00008086d0000352Asv00008086sd0000352Abc06sc04i00\n", mode: "0644"}
    vendor: "0x8086\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0":
    class: "0x060400\n"
    config: {hex: "001010c0060000000000040600000100000000000000000011121500f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0xc010\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0xc010\n"
    subsystem_vendor: "0x1000\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=1000:C010\nPCI_SUBSYS_ID=1000:C010\nPCI_SLOT_NAME=0000:11:00.0\nMODALIAS=pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n", mode: "0644"}
    vendor: "0x1000\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0":
    class: "0x060400\n"
    config: {hex: "001010c0060000000000040600000100000000000000000012131300f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "8\n"
    device: "0xc010\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "8\n"
    modalias: "pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0xc010\n"
    subsystem_vendor: "0x1000\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=1000:C010\nPCI_SUBSYS_ID=1000:C010\nPCI_SLOT_NAME=0000:12:00.0\nMODALIAS=pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n", mode: "0644"}
    vendor: "0x1000\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:13:00.0":
    class: "0x030200\n"
    config: {hex: "de10b22006000000000002030000000000000000000000000000000000000000000000000000000000000000de10b22000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "8\n"
    device: "0x20b2\n"
    driver: {link: "bus/pci/drivers/nvidia"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "8\n"
    modalias: "pci:v000010DEd000020B2sv000010DEsd000020B2bc03sc02i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x20b2\n"
    subsystem_vendor: "0x10de\n"
    uevent: {text: "PCI_CLASS=30200\nPCI_ID=10DE:20B2\nPCI_SUBSYS_ID=10DE:20B2\nPCI_SLOT_NAME=0000:13:00.0\nMODALIAS=pci:v000010DEd000020B2sv000010DEsd000020B2bc03sc02i00\n", mode: "0644"}
    vendor: "0x10de\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/pci_bus/0000:13":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0":
    class: "0x060400\n"
    config: {hex: "001010c0060000000000040600000100000000000000000012141400f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "8\n"
    device: "0xc010\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "8\n"
    modalias: "pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0xc010\n"
    subsystem_vendor: "0x1000\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=1000:C010\nPCI_SUBSYS_ID=1000:C010\nPCI_SLOT_NAME=0000:12:01.0\nMODALIAS=pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n", mode: "0644"}
    vendor: "0x1000\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0/0000:14:00.0":
    class: "0x030200\n"
    config: {hex: "de10b22006000000000002030000000000000000000000000000000000000000000000000000000000000000de10b22000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "16.0 GT/s PCIe\n"
    current_link_width: "8\n"
    device: "0x20b2\n"
    driver: {link: "bus/pci/drivers/nvidia"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "16.0 GT/s PCIe\n"
    max_link_width: "8\n"
    modalias: "pci:v000010DEd000020B2sv000010DEsd000020B2bc03sc02i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x20b2\n"
    subsystem_vendor: "0x10de\n"
    uevent: {text: "PCI_CLASS=30200\nPCI_ID=10DE:20B2\nPCI_SUBSYS_ID=10DE:20B2\nPCI_SLOT_NAME=0000:14:00.0\nMODALIAS=pci:v000010DEd000020B2sv000010DEsd000020B2bc03sc02i00\n", mode: "0644"}
    vendor: "0x10de\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0/pci_bus/0000:14":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0":
    class: "0x060400\n"
    config: {hex: "001010c0060000000000040600000100000000000000000012151500f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0xc010\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0xc010\n"
    subsystem_vendor: "0x1000\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=1000:C010\nPCI_SUBSYS_ID=1000:C010\nPCI_SLOT_NAME=0000:12:02.0\nMODALIAS=pci:v00001000d0000C010sv00001000sd0000C010bc06sc04i00\n", mode: "0644"}
    vendor: "0x1000\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0":
    class: "0x020000\n"
    config: {hex: "b3151b1006000000000000020000000000000000000000000000000000000000000000000000000000000000b3151b1000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x101b\n"
    driver: {link: "bus/pci/drivers/mlx5_core"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "0,2\n"
    local_cpus: "5\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v000015B3d0000101Bsv000015B3sd0000101Bbc02sc00i00\n"
    numa_node: {text: "0\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x101b\n"
    subsystem_vendor: "0x15b3\n"
    uevent: {text: "PCI_CLASS=20000\nPCI_ID=15B3:101B\nPCI_SUBSYS_ID=15B3:101B\nPCI_SLOT_NAME=0000:15:00.0\nMODALIAS=pci:v000015B3d0000101Bsv000015B3sd0000101Bbc02sc00i00\n", mode: "0644"}
    vendor: "0x15b3\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0":
    board_id: "MT_0000000000\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0"}
    fw_ver: "28.39.1002\n"
    hca_type: "MT4123\n"
    hw_rev: "0x0\n"
    node_desc: {text: "mlx5_0\n", mode: "0644"}
    node_guid: "0200:00ff:fe00:0001\n"
    node_type: "1: CA\n"
    subsystem: {link: "class/infiniband"}
    sys_image_guid: "0200:00ff:fe00:0001\n"
    uevent: {text: "NAME=mlx5_0\n", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0/ports/1":
    cap_mask: "0x00010000\n"
    lid: "0x0\n"
    lid_mask_count: "0\n"
    link_layer: "Ethernet\n"
    phys_state: "5: LinkUp\n"
    rate: "200 Gb/sec (4X HDR)\n"
    sm_lid: "0x0\n"
    sm_sl: "0\n"
    state: "4: ACTIVE\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0/ports/1/gid_attrs/ndevs":
    "0": "enp21s0\n"
    "1": "enp21s0\n"
    "2": {errno: EINVAL}
    "3": {errno: EINVAL}
    "4": {errno: EINVAL}
    "5": {errno: EINVAL}
    "6": {errno: EINVAL}
    "7": {errno: EINVAL}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0/ports/1/gid_attrs/types":
    "0": "IB/RoCE v1\n"
    "1": "RoCE v2\n"
    "2": {errno: EINVAL}
    "3": {errno: EINVAL}
    "4": {errno: EINVAL}
    "5": {errno: EINVAL}
    "6": {errno: EINVAL}
    "7": {errno: EINVAL}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0/ports/1/gids":
    "0": "fe80:0000:0000:0000:0200:00ff:fe00:0001\n"
    "1": "fe80:0000:0000:0000:0200:00ff:fe00:0001\n"
    "2": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "3": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "4": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "5": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "6": "0000:0000:0000:0000:0000:0000:0000:0000\n"
    "7": "0000:0000:0000:0000:0000:0000:0000:0000\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband/mlx5_0/ports/1/pkeys":
    "0": "0xffff\n"
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband_mad/umad0":
    dev: "231:0\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0"}
    ibdev: "mlx5_0\n"
    port: "1\n"
    subsystem: {link: "class/infiniband_mad"}
    uevent: {text: "MAJOR=231\nMINOR=0\nDEVNAME=infiniband/umad0\n", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/infiniband_verbs/uverbs0":
    abi_version: "1\n"
    dev: "231:192\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0"}
    ibdev: "mlx5_0\n"
    subsystem: {link: "class/infiniband_verbs"}
    uevent: {text: "MAJOR=231\nMINOR=192\nDEVNAME=infiniband/uverbs0\n", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0/net/enp21s0":
    address: "02:00:00:00:00:01\n"
    carrier: {text: "1\n", mode: "0644"}
    dev_port: "0\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/0000:15:00.0"}
    duplex: "full\n"
    ifindex: "2\n"
    mtu: {text: "4092\n", mode: "0644"}
    operstate: "up\n"
    speed: "200000\n"
    subsystem: {link: "class/net"}
    type: "1\n"
    uevent: {text: "INTERFACE=enp21s0\nIFINDEX=2\n", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0/pci_bus/0000:15":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:02.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/0000:11:00.0/pci_bus/0000:12":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10/0000:10:01.0/0000:11:00.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/0000:10:01.0/pci_bus/0000:11":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10/0000:10:01.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:10/pci_bus/0000:10":
    cpuaffinity: "5\n"
    cpulistaffinity: "0,2\n"
    device: {link: "devices/pci0000:10"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:16":
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:16/0000:16:01.0":
    class: "0x060400\n"
    config: {hex: "86802a35060000000000040600000100000000000000000016171700f0000000f0ff0000f0ff0000000000000000000000000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x352a\n"
    driver: {link: "bus/pci/drivers/pcieport"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "1\n"
    local_cpus: "2\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v00008086d0000352Asv00008086sd0000352Abc06sc04i00\n"
    numa_node: {text: "1\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x352a\n"
    subsystem_vendor: "0x8086\n"
    uevent: {text: "PCI_CLASS=60400\nPCI_ID=8086:352A\nPCI_SUBSYS_ID=8086:352A\nPCI_SLOT_NAME=0000:16:01.0\nMODALIAS=pci:v00008086d0000352Asv00008086sd0000352Abc06sc04i00\n", mode: "0644"}
    vendor: "0x8086\n"
  "devices/pci0000:16/0000:16:01.0/0000:17:00.0":
    class: "0x068000\n"
    config: {hex: "de10a32206000000000080060000000000000000000000000000000000000000000000000000000000000000de10a32200000000000000000000000000000000", mode: "0644"}
    current_link_speed: "32.0 GT/s PCIe\n"
    current_link_width: "16\n"
    device: "0x22a3\n"
    driver: {link: "bus/pci/drivers/nvidia-nvswitch"}
    enable: {text: "1\n", mode: "0644"}
    irq: "0\n"
    local_cpulist: "1\n"
    local_cpus: "2\n"
    max_link_speed: "32.0 GT/s PCIe\n"
    max_link_width: "16\n"
    modalias: "pci:v000010DEd000022A3sv000010DEsd000022A3bc06sc80i00\n"
    numa_node: {text: "1\n", mode: "0644"}
    resource: "0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
    revision: "0x00\n"
    subsystem: {link: "bus/pci"}
    subsystem_device: "0x22a3\n"
    subsystem_vendor: "0x10de\n"
    uevent: {text: "PCI_CLASS=68000\nPCI_ID=10DE:22A3\nPCI_SUBSYS_ID=10DE:22A3\nPCI_SLOT_NAME=0000:17:00.0\nMODALIAS=pci:v000010DEd000022A3sv000010DEsd000022A3bc06sc80i00\n", mode: "0644"}
    vendor: "0x10de\n"
  "devices/pci0000:16/0000:16:01.0/pci_bus/0000:17":
    cpuaffinity: "2\n"
    cpulistaffinity: "1\n"
    device: {link: "devices/pci0000:16/0000:16:01.0"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  "devices/pci0000:16/pci_bus/0000:16":
    cpuaffinity: "2\n"
    cpulistaffinity: "1\n"
    device: {link: "devices/pci0000:16"}
    subsystem: {link: "class/pci_bus"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu:
    kernel_max: "8191\n"
    offline: "\n"
    online: "0-2\n"
    possible: "0-2\n"
    present: "0-2\n"
  devices/system/cpu/cpu0:
    node0: {link: "devices/system/node/node0"}
    online: "1\n"
    subsystem: {link: "bus/cpu"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu/cpu0/topology:
    core_cpus: "5\n"
    core_cpus_list: "0,2\n"
    core_id: "0\n"
    core_siblings: "5\n"
    core_siblings_list: "0,2\n"
    package_cpus: "5\n"
    package_cpus_list: "0,2\n"
    physical_package_id: "0\n"
    thread_siblings: "5\n"
    thread_siblings_list: "0,2\n"
  devices/system/cpu/cpu1:
    node1: {link: "devices/system/node/node1"}
    online: "1\n"
    subsystem: {link: "bus/cpu"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu/cpu1/topology:
    core_cpus: "2\n"
    core_cpus_list: "1\n"
    core_id: "0\n"
    core_siblings: "2\n"
    core_siblings_list: "1\n"
    package_cpus: "2\n"
    package_cpus_list: "1\n"
    physical_package_id: "1\n"
    thread_siblings: "2\n"
    thread_siblings_list: "1\n"
  devices/system/cpu/cpu2:
    node0: {link: "devices/system/node/node0"}
    online: "1\n"
    subsystem: {link: "bus/cpu"}
    uevent: {text: "", mode: "0644"}
  devices/system/cpu/cpu2/topology:
    core_cpus: "5\n"
    core_cpus_list: "0,2\n"
    core_id: "0\n"
    core_siblings: "5\n"
    core_siblings_list: "0,2\n"
    package_cpus: "5\n"
    package_cpus_list: "0,2\n"
    physical_package_id: "0\n"
    thread_siblings: "5\n"
    thread_siblings_list: "0,2\n"
  devices/system/node:
    has_cpu: "0-1\n"
    has_memory: "0-1\n"
    has_normal_memory: "0-1\n"
    online: "0-1\n"
    possible: "0-1\n"
  devices/system/node/node0:
    cpu0: {link: "devices/system/cpu/cpu0"}
    cpu2: {link: "devices/system/cpu/cpu2"}
    cpulist: "0,2\n"
    cpumap: "5\n"
    distance: "10 21\n"
    meminfo: "Node 0 MemTotal:       134217728 kB\nNode 0 MemFree:        134217728 kB\n"
    subsystem: {link: "bus/node"}
    uevent: {text: "", mode: "0644"}
  devices/system/node/node1:
    cpu1: {link: "devices/system/cpu/cpu1"}
    cpulist: "1\n"
    cpumap: "2\n"
    distance: "21 10\n"
    meminfo: "Node 1 MemTotal:       67108864 kB\nNode 1 MemFree:        67108864 kB\n"
    subsystem: {link: "bus/node"}
    uevent: {text: "", mode: "0644"}
  module/nvidia_peermem:
    version: "550.163.01\n"
end: true
