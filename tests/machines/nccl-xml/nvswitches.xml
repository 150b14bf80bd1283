<!-- Nested switches, two RDMA devices in each NIC function, and NVSwitches that have no element. -->
<system version="1">
  <cpu numaid="0" affinity="0000000f" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:11:00.0" class="0x060400" vendor="0x15b3" device="0x1979" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:13:00.0" class="0x060400" vendor="0x15b3" device="0x1979" link_speed="32.0 GT/s PCIe" link_width="16">
        <pci busid="0000:15:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
          <gpu dev="0" sm="90" rank="0" gdr="1">
            <nvlink target="0000:e0:00.0" count="10" tclass="0x068000"/>
            <nvlink target="0000:e1:00.0" count="8" tclass="0x068000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:16:00.0" class="0x020000" vendor="0x15b3" device="0x1021" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0" dev="0" speed="200000" port="1" guid="0x1000002" gdr="1"/>
          <net name="mlx5_1" dev="1" speed="200000" port="1" guid="0x2000002" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="000000f0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0000:21:00.0" class="0x060400" vendor="0x15b3" device="0x1979" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:23:00.0" class="0x060400" vendor="0x15b3" device="0x1979" link_speed="32.0 GT/s PCIe" link_width="16">
        <pci busid="0000:25:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="32.0 GT/s PCIe" link_width="16">
          <gpu dev="1" sm="90" rank="1" gdr="1">
            <nvlink target="0000:e0:00.0" count="10" tclass="0x068000"/>
            <nvlink target="0000:e1:00.0" count="8" tclass="0x068000"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:26:00.0" class="0x020000" vendor="0x15b3" device="0x1021" link_speed="32.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_2" dev="2" speed="200000" port="1" guid="0x3000002" gdr="1"/>
          <net name="mlx5_3" dev="3" speed="200000" port="1" guid="0x4000002" gdr="1"/>
        </nic>
      </pci>
    </pci>
  </cpu>
</system>
