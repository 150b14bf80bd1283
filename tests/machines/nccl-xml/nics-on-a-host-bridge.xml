<!-- A guest's dump: the RDMA devices hang from a host bridge, and each NVLink names the other GPU
     with the class of an NVSwitch. -->
<system version="1">
  <cpu numaid="0" affinity="0000000f" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:04:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="0" sm="90" rank="0" gdr="1">
        <nvlink target="0000:05:00.0" count="18" tclass="0x068000"/>
      </gpu>
    </pci>
    <pci busid="0000:05:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
      <gpu dev="1" sm="90" rank="1" gdr="1">
        <nvlink target="0000:04:00.0" count="18" tclass="0x068000"/>
      </gpu>
    </pci>
    <pci busid="0000:00:00.0" class="0x060000" vendor="0x8086" device="0x29c0" link_speed="32.0 GT/s PCIe" link_width="16">
      <nic>
        <net name="mlx5_0" dev="0" speed="200000" port="1" guid="0x1000002" gdr="1"/>
        <net name="mlx5_1" dev="1" speed="200000" port="1" guid="0x2000002" gdr="1"/>
        <net name="mlx5_2" dev="2" speed="200000" port="1" guid="0x3000002" gdr="1"/>
      </nic>
    </pci>
  </cpu>
</system>
