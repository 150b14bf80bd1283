<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000000f,,0x0000000f" nodeset="0x00000003" gp_index="1">
    <info name="DMIProductName" value="Sample &amp; Co"/>
    <info name="Architecture" value="aarch64"/>
    <object type="Package" os_index="0" cpuset="0x0000000f" nodeset="0x00000001" gp_index="2">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f" nodeset="0x00000001" local_memory="68719476736" gp_index="3"/>
      <object type="Core" os_index="0" cpuset="0x00000005" gp_index="4"/>
      <object type="Core" os_index="1" cpuset="0x0000000a" gp_index="5"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[1a-1b]" gp_index="6">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:1a:00.0" pci_type="0604 [10de:22b2] [0000:0000] 00" pci_link_speed="4.000000" gp_index="7">
          <object type="PCIDev" pci_busid="0000:1b:00.0" pci_type="0302 [10de:20b5] [10de:1533] a1" pci_link_speed="4.000000" gp_index="8">
            <object type="OSDev" name="nvml0" osdev_type="1" gp_index="9">
              <info name="GPUModel" value="NVIDIA A100 80GB PCIe"/>
              <info name="NVIDIAUUID" value="GPU-11111111-2222-3333-4444-555555555555"/>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000f,,0x0" nodeset="0x00000002" gp_index="10">
      <object type="NUMANode" os_index="1" cpuset="0x0000000f,,0x0" nodeset="0x00000002" local_memory="68719476736" gp_index="11"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0001:[00-00]" gp_index="12">
        <object type="PCIDev" pci_busid="0001:00:00.0" pci_type="0200 [15b3:1021] [15b3:0022] 00" pci_link_speed="15.753846" gp_index="13">
          <object type="OSDev" name="ens1" osdev_type="2" gp_index="14"/>
          <object type="OSDev" name="rocep1s0" osdev_type="3" gp_index="15">
            <info name="NodeGUID" value="0200:00ab:cdef:0001"/>
            <info name="Port1State" value="4"/>
            <info name="Port1LID" value="0x0"/>
            <info name="Port2State" value="1"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0001:00:01.0" pci_type="0302 [10de:20b5] [10de:1533] a1" pci_link_speed="0.000000" gp_index="16">
          <object type="OSDev" name="nvml1" osdev_type="1" gp_index="17"/>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes>
    <u64values length="12">10 40 40 10 </u64values>
  </distances2>
  <distances2 type="OSDev" nbobjs="2" name="NVLinkBandwidth" indexing="gp">
    <indexes length="5">9 17 </indexes>
    <u64values length="30">1000000 300000 300000 1000000 </u64values>
  </distances2>
</topology>
