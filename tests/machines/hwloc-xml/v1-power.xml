<?xml version="1.0" encoding="UTF-8"?>
<!-- Version 1, in which a NUMA node holds its socket. A domain for each slot, sparse NUMA ids,
     and no link speeds. -->
<!DOCTYPE topology SYSTEM "hwloc.dtd">
<topology>
  <object type="Machine" os_index="0" cpuset="0x0000000f" nodeset="0x00000101">
    <info name="Architecture" value="ppc64le"/>
    <object type="NUMANode" os_index="0" cpuset="0x00000003" nodeset="0x00000001" local_memory="1073741824">
      <object type="Socket" os_index="0" cpuset="0x00000003" nodeset="0x00000001">
        <object type="Core" os_index="0" cpuset="0x00000003" nodeset="0x00000001"/>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0002:[00-01]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0002:00:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="0.000000">
          <object type="PCIDev" pci_busid="0002:01:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00" pci_link_speed="0.000000"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0003:[00-01]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0003:00:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="0.000000">
          <object type="PCIDev" pci_busid="0003:01:00.0" pci_type="0207 [15b3:1019] [0000:0000] 00" pci_link_speed="0.000000">
            <object type="OSDev" name="hsi0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1LID" value="0x1"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="NUMANode" os_index="8" cpuset="0x0000000c" nodeset="0x00000100" local_memory="1073741824">
      <object type="Socket" os_index="8" cpuset="0x0000000c" nodeset="0x00000100">
        <object type="Core" os_index="8" cpuset="0x0000000c" nodeset="0x00000100"/>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0012:[00-01]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0012:00:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="0.000000">
          <object type="PCIDev" pci_busid="0012:01:00.0" pci_type="0302 [10de:1db5] [0000:0000] 00" pci_link_speed="0.000000"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0013:[00-01]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0013:00:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="0.000000">
          <object type="PCIDev" pci_busid="0013:01:00.0" pci_type="0207 [15b3:1019] [0000:0000] 00" pci_link_speed="0.000000">
            <object type="OSDev" name="hsi1" osdev_type="2"/>
            <object type="OSDev" name="mlx5_1" osdev_type="3">
              <info name="Port1State" value="4"/>
              <info name="Port1LID" value="0x2"/>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
