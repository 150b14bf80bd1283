//! A made-up configuration header that agrees with a function's other files. Without one, lspci
//! shows nothing and hwloc loses every bridge.

use crate::model::ids::{BusId, hex_number};
use crate::model::inventory::is_bridge;
use crate::model::node::{Dir, Node};

pub(crate) struct Identity {
    vendor: u32,
    device: u32,
    subsystem_vendor: u32,
    subsystem_device: u32,
    class: u32,
    revision: u32,
}

/// The bus that a bridge is on, and the first and last below it.
pub(crate) struct Buses([u8; 3]);

impl Buses {
    pub(crate) fn below(id: BusId, function: &Dir) -> Self {
        let mut below = Vec::new();
        collect_buses(id.domain, function, &mut below);
        let (first, last) = (below.iter().min(), below.iter().max());
        Self([id.bus, *first.unwrap_or(&0), *last.unwrap_or(&0)])
    }
}

fn collect_buses(domain: u32, bridge: &Dir, buses: &mut Vec<u8>) {
    for (name, node) in &bridge.0 {
        if let Node::Dir(child) = node
            && let Some(id) = BusId::from_name(name).filter(|id| id.domain == domain)
        {
            buses.push(id.bus);
            collect_buses(domain, child, buses);
        }
    }
}

impl Identity {
    pub(crate) fn of(function: &Dir) -> Self {
        let read = |name| function.text(name).and_then(hex_number).unwrap_or(0);
        Self {
            vendor: read("vendor"),
            device: read("device"),
            subsystem_vendor: read("subsystem_vendor"),
            subsystem_device: read("subsystem_device"),
            class: read("class"),
            revision: read("revision"),
        }
    }

    pub(crate) fn header(&self, buses: Buses) -> Vec<u8> {
        let mut header = vec![0; 64];
        let mut put = |at: usize, size: usize, value: u32| {
            header[at..at + size].copy_from_slice(&value.to_le_bytes()[..size])
        };
        put(0x00, 2, self.vendor);
        put(0x02, 2, self.device);
        put(0x04, 2, 0x0006); // Memory space and bus mastering are on.
        put(0x08, 1, self.revision);
        put(0x09, 3, self.class);
        if is_bridge(self.class) {
            put(0x0e, 1, 1);
            // Each window's base lies above its limit, which closes it.
            put(0x1c, 1, 0xf0);
            put(0x20, 2, 0xfff0);
            put(0x24, 2, 0xfff0);
            header[0x18..0x1b].copy_from_slice(&buses.0);
        } else {
            put(0x2c, 2, self.subsystem_vendor);
            put(0x2e, 2, self.subsystem_device);
        }
        header
    }

    /// libibverbs picks a provider by this.
    pub(crate) fn modalias(&self) -> String {
        let Self { vendor, device, subsystem_vendor, subsystem_device, .. } = self;
        let [_, base, sub, interface] = self.class.to_be_bytes();
        format!(
            "pci:v{vendor:08X}d{device:08X}sv{subsystem_vendor:08X}sd{subsystem_device:08X}bc{base:02X}sc{sub:02X}i{interface:02X}"
        )
    }

    pub(crate) fn uevent(&self, id: BusId) -> String {
        let Self { vendor, device, subsystem_vendor, subsystem_device, class, .. } = self;
        format!(
            "PCI_CLASS={class:04X}\nPCI_ID={vendor:04X}:{device:04X}\n\
             PCI_SUBSYS_ID={subsystem_vendor:04X}:{subsystem_device:04X}\n\
             PCI_SLOT_NAME={id}\nMODALIAS={}",
            self.modalias()
        )
    }
}
