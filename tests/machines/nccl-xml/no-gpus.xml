<!-- An overlay that places only the NICs. -->
<system version="1">
  <cpu numaid="0">
    <pci busid="0000:30:00.0" link_speed="32 GT/s PCIe/s" link_width="16">
      <pci busid="0000:33:00.0" vendor="0x1d0f" device="0xefa1" link_speed="32 GT/s PCIe/s" link_width="16"/>
      <pci busid="0000:34:00.0" vendor="0x1d0f" device="0xefa1" link_speed="32 GT/s PCIe/s" link_width="16"/>
    </pci>
  </cpu>
</system>
