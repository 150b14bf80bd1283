<!-- A guest that cannot read its links. Each NVLink leads to its own GPU, and the NIC is not on PCI. -->
<system version="1">
  <cpu numaid="0" affinity="0000000f" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="0010:00:00.0" class="0x030200" vendor="0x10de" device="0x20b5" link_speed="" link_width="0">
      <gpu dev="0" sm="80" rank="0" gdr="1">
        <nvlink target="0010:00:00.0" count="12" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0020:00:00.0" class="0x030200" vendor="0x10de" device="0x20b5" link_speed="" link_width="0">
      <gpu dev="1" sm="80" rank="1" gdr="1">
        <nvlink target="0020:00:00.0" count="12" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0030:00:00.0" class="0x030200" vendor="0x10de" device="0x20b5" link_speed="" link_width="0">
      <gpu dev="2" sm="80" rank="2" gdr="1">
        <nvlink target="0030:00:00.0" count="12" tclass="0x030200"/>
      </gpu>
    </pci>
    <pci busid="0040:00:00.0" class="0x030200" vendor="0x10de" device="0x20b5" link_speed="" link_width="0">
      <gpu dev="3" sm="80" rank="3" gdr="1">
        <nvlink target="0040:00:00.0" count="12" tclass="0x030200"/>
      </gpu>
    </pci>
    <nic>
      <net name="eth0" dev="0" speed="40000" port="0" guid="0x0" gdr="0"/>
    </nic>
  </cpu>
</system>
