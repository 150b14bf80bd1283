<?xml version="1.0" encoding="UTF-8"?>
<!-- A cloud instance with no cores listed. GPUs, which have no OSDev, and EFA sit on root buses. -->
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000000f" nodeset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000003" nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000003" nodeset="0x00000001" local_memory="1073741824"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-30]">
        <object type="PCIDev" pci_busid="0000:30:01.0" pci_type="0200 [1d0f:efa0] [0000:0000] 00" pci_link_speed="15.753846">
          <object type="OSDev" name="rdmap48s1" osdev_type="3"/>
        </object>
        <object type="PCIDev" pci_busid="0000:30:02.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="15.753846"/>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000c" nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x0000000c" nodeset="0x00000002" local_memory="1073741824"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[70-70]">
        <object type="PCIDev" pci_busid="0000:70:01.0" pci_type="0200 [1d0f:efa0] [0000:0000] 00" pci_link_speed="15.753846">
          <object type="OSDev" name="rdmap112s1" osdev_type="3"/>
        </object>
        <object type="PCIDev" pci_busid="0000:70:02.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="15.753846"/>
      </object>
    </object>
  </object>
</topology>
