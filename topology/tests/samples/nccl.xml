<system version="1">
  <cpu numaid="2" affinity="0000000f" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="0000:1a:00.0" class="0x060400" vendor="0x1000" device="0xc030" subsystem_vendor="0x1000" subsystem_device="0x00ab" link_speed="32.0 GT/s PCIe" link_width="8">
      <pcilink target="0000:2a:00.0"/>
      <pci busid="0000:1c:00.0" class="0x060400" vendor="0x1000" device="0xc030" subsystem_vendor="0x1000" subsystem_device="0x10ab" link_speed="32.0 GT/s PCIe" link_width="16">
        <pci busid="0000:1e:00.0" class="0x030200" vendor="0x10de" device="0x233b" link_speed="32.0 GT/s PCIe" link_width="16">
          <gpu dev="1" sm="90" rank="0" gdr="1">
            <nvlink target="0000:2c:00.0" count="18" tclass="0x030200"/>
          </gpu>
        </pci>
      </pci>
      <pci busid="0000:1f:00.0" class="0x020700" vendor="0x15b3" device="0x101b" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic>
          <net name="mlx5_0+mlx5_1" dev="0" speed="400000" port="1" guid="0x1e0d0c0b0a000002" gdr="1"/>
        </nic>
      </pci>
    </pci>
    <pci busid="0000:2a:00.0" class="0x060400" vendor="0x1000" device="0xc030" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:2c:00.0" class="0x030200" vendor="0x10de" device="0x233b" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="90" rank="1" gdr="1">
          <nvlink target="0000:1e:00.0" count="18" tclass="0x030200"/>
        </gpu>
      </pci>
    </pci>
    <nic>
      <net name="eth0" dev="1" speed="25000" port="0" guid="0x1" gdr="0"/>
    </nic>
  </cpu>
  <cpu numaid="5" affinity="000000f0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="17">
    <pci busid="ffff:ff:01.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0002:00:01.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="80"/>
      </pci>
    </pci>
    <pci busid="ffff:ff:02.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0002:00:0a.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16"/>
    </pci>
  </cpu>
</system>
