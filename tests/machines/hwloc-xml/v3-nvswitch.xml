<?xml version="1.0" encoding="UTF-8"?>
<!-- Version 3. Each GPU has six NVLinks to one NVSwitch. An ibdev and its netdev share a name. -->
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="3.0">
  <object type="Machine" os_index="0" cpuset="0x00000003" nodeset="0x00000001">
    <object type="Package" os_index="0" cpuset="0x00000003" nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000003" nodeset="0x00000001" local_memory="1073741824"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-16]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:10:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
          <object type="Bridge" bridge_type="1-1" pci_busid="0000:11:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:00.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:1db8] [0000:0000] 00" pci_link_speed="15.753846">
                <object type="OSDev" name="nvml0" osdev_type="12" gp_index="1"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:01.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0302 [10de:1db8] [0000:0000] 00" pci_link_speed="15.753846">
                <object type="OSDev" name="nvml1" osdev_type="12" gp_index="2"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:02.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
              <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="15.753846">
                <object type="OSDev" name="ibp21s0" osdev_type="16"/>
                <object type="OSDev" name="ibp21s0" osdev_type="48"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:03.0" pci_type="0604 [10b5:8725] [0000:0000] 00" pci_link_speed="15.753846">
              <object type="PCIDev" subtype="NVSwitch" gp_index="3" pci_busid="0000:16:00.0" pci_type="0680 [10de:1ac2] [0000:0000] 00" pci_link_speed="15.753846"/>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="3" name="NVLinkBandwidth">
    <indexes length="25">OSDev:1 OSDev:2 PCIDev:3 </indexes>
    <u64values length="23">1000000 0 150000 0 </u64values>
    <u64values length="31">1000000 150000 150000 150000 0 </u64values>
  </distances2hetero>
</topology>
