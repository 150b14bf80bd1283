//! The PCI tree of a described machine.

use super::cpus::NumaNode;
use super::{Device, Kind, PciId, nic};
use crate::ids::{BusId, Minor};
use crate::node::Dir;
use crate::snapshot::Gpu;

const BRIDGE: u32 = 0x06_0400;
const ROOT_PORT: PciId = PciId(0x8086, 0x352a);
const SPEEDS: [&str; 6] = ["2.5", "5.0", "8.0", "16.0", "32.0", "64.0"];
/// Bus 0 is left alone, as on a real board, where it holds the chipset.
const FIRST_BUS: u32 = 0x10;

impl Device {
    fn pci_id(&self) -> PciId {
        self.id.unwrap_or(match self.kind {
            Kind::Gpu => PciId(0x10de, 0x2330),
            Kind::Nic => PciId(0x15b3, 0x1021),
            Kind::NvSwitch => PciId(0x10de, 0x22a3),
            Kind::Switch => PciId(0x1000, 0xc030),
        })
    }

    /// Its own bus, and those below it.
    fn buses(&self) -> u32 {
        match self.kind {
            Kind::Switch => 2 + Self::expand(&self.pci).map(Self::buses).sum::<u32>(),
            _ => 1,
        }
    }
}

pub(super) struct Builder<'a> {
    sys: &'a mut Dir,
    /// The next free bus, with its domain above the low byte.
    next_bus: u32,
    gpus: Vec<Gpu>,
    nics: u32,
}

impl<'a> Builder<'a> {
    pub(super) fn new(sys: &'a mut Dir) -> Self {
        Self { sys, next_bus: FIRST_BUS, gpus: Vec::new(), nics: 0 }
    }

    pub(super) fn finish(self) -> Vec<Gpu> {
        self.gpus
    }

    /// Adds a device below a root and a root port of its own.
    pub(super) fn add_root(&mut self, device: &Device, node: &NumaNode) -> Result<(), String> {
        let needed = 1 + device.buses();
        if needed > 256 {
            return Err(format!("one switch needs {needed} buses, past PCI's limit of 256"));
        }
        if self.next_bus % 256 + needed > 256 {
            self.next_bus = self.next_bus.next_multiple_of(256);
        }
        let id = BusId { device: 1, ..self.take_bus() };
        let port = self.add_function(
            &format!("devices/pci{}", id.bus_name()),
            id,
            (ROOT_PORT, BRIDGE, "pcieport"),
            device,
            node,
        );
        self.add_device(&port, device, node);
        Ok(())
    }

    fn take_bus(&mut self) -> BusId {
        self.next_bus += 1;
        let bus = self.next_bus - 1;
        BusId { domain: bus >> 8, bus: bus.to_le_bytes()[0], device: 0, function: 0 }
    }

    fn add_device(&mut self, port: &str, device: &Device, node: &NumaNode) {
        let (class, driver) = match device.kind {
            Kind::Gpu => (0x03_0200, "nvidia"),
            Kind::Nic => (nic::class(device), "mlx5_core"),
            Kind::NvSwitch => (0x06_8000, "nvidia-nvswitch"),
            Kind::Switch => (BRIDGE, "pcieport"),
        };
        let part = (device.pci_id(), class, driver);
        let id = self.take_bus();
        let dir = self.add_function(port, id, part, device, node);
        match device.kind {
            Kind::Gpu => self.add_gpu(id, device),
            Kind::Nic => {
                nic::build(self.sys, &dir, self.nics, id, device);
                self.nics += 1;
            }
            Kind::NvSwitch => {}
            // A switch is an upstream port, and a downstream port for each device.
            Kind::Switch => {
                let inner = self.take_bus();
                for (below, number) in Device::expand(&device.pci).zip(0..) {
                    let port = self.add_function(
                        &dir,
                        BusId { device: number, ..inner },
                        part,
                        below,
                        node,
                    );
                    self.add_device(&port, below, node);
                }
            }
        }
    }

    fn add_gpu(&mut self, bus_id: BusId, device: &Device) {
        let minor = self.gpus.last().and_then(|gpu| gpu.minor).map_or(0, |last| last.0 + 1);
        let uuid =
            format!("GPU-{minor:08x}-0000-4000-8000-{:08x}{:02x}00", bus_id.domain, bus_id.bus);
        self.gpus.push(Gpu {
            bus_id,
            minor: Some(Minor(minor)),
            uuid: Some(uuid),
            model: device.model.clone(),
        });
        // NCCL turns GPUDirect off without this.
        self.sys.add_line("module/nvidia_peermem/version", "550.163.01");
    }

    /// Both ends of a link take their speed and width from `link`, the device at its lower end.
    fn add_function(
        &mut self,
        parent: &str,
        id: BusId,
        part: (PciId, u32, &str),
        link: &Device,
        node: &NumaNode,
    ) -> String {
        let (PciId(vendor, device), class, driver) = part;
        let at = format!("{parent}/{id}");
        self.sys.add_link(&format!("{at}/driver"), &format!("bus/pci/drivers/{driver}"));
        let dir = self.sys.make(&at);
        for (name, number) in [
            ("vendor", vendor),
            ("device", device),
            ("subsystem_vendor", vendor),
            ("subsystem_device", device),
        ] {
            dir.add_line(name, format!("{number:#06x}"));
        }
        dir.add_line("class", format!("{class:#08x}"))
            .add_line("revision", "0x00")
            .add_line("enable", 1)
            .add_line("numa_node", node.id);
        node.cpus.write(dir, "local_cpus", "local_cpulist");

        let speed = SPEEDS[link.pcie_gen.map_or(5, |generation| generation.0) as usize - 1];
        for which in ["max", "current"] {
            dir.add_line(&format!("{which}_link_speed"), format!("{speed} GT/s PCIe"))
                .add_line(&format!("{which}_link_width"), link.lanes.map_or(16, |lanes| lanes.0));
        }
        at
    }
}
