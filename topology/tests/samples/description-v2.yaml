# Uses every key that version 2 added. Never change it: later releases must go on reading it.
format: gpugate-description
version: 2
cpu: {arch: x86_64, vendor: AuthenticAMD, family: 25, model: 1, name: AMD EPYC 7R13}
platform: bare-metal
nvlink: pairs
gpudirect: false
sockets:
  - cores: 1
    pci:
      - kind: switch
        count: 2
        paired: true
        pci:
          - {kind: gpu, count: 2, id: "10de:20b2", compute_capability: 8.6, nvlinks: 4}
          - {kind: nic, link_layer: efa, gbps: 100}
