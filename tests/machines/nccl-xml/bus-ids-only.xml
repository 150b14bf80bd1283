<!-- An overlay with bus ids and NUMA nodes alone: no class, link or affinity. -->
<system version="1">
  <cpu numaid="0">
    <pci busid="0000:00:04.0"/>
    <pci busid="0000:00:05.0"/>
    <pci busid="0000:00:06.0"/>
  </cpu>
  <cpu numaid="1">
    <pci busid="0000:00:07.0"/>
    <pci busid="0000:00:08.0"/>
  </cpu>
</system>
