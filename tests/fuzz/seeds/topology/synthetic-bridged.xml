<system version="1">
  <cpu numaid="0">
    <pci busid="0000:01:00.0" class="0x030200" device="0x20b5" link_speed="16 GT/s" link_width="16">
      <gpu dev="0" sm="80"><nvlink target="0000:02:00.0" count="12" tclass="0x030200"/></gpu>
    </pci>
    <pci busid="0000:02:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="1" gcn="gfx942"><xgmi target="0000:01:00.0" count="1" tclass="0x068000"/></gpu>
    </pci>
    <pci busid="0000:03:00.0" class="0x020700" link_speed="" link_width="0">
      <nic><net name="ib0" speed="200000" port="1" gdr="1"/></nic>
    </pci>
  </cpu>
</system>
