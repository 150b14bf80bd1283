//! The names under which a restored job knows its devices.

use std::os::fd::OwnedFd;

use topology::remap::{Device, GpuRecord, NicRecord};

/// Each saved device, with the one that takes its place. A fresh lease has none.
#[derive(Default)]
pub(crate) struct SavedNames {
    pub(crate) gpus: Vec<(GpuRecord, GpuRecord)>,
    pub(crate) nics: Vec<(NicRecord, NicRecord)>,
    /// A GPU keeps its device instance only while it is open.
    pub(crate) _open: Vec<OwnedFd>,
}

impl SavedNames {
    /// The saved GPU whose place the host's GPU with this minor takes.
    pub(crate) fn of_gpu(&self, minor: u32) -> Option<&GpuRecord> {
        self.gpus.iter().find(|pair| pair.1.host_minor.0 == minor).map(|pair| &pair.0)
    }

    pub(crate) fn of_nic(&self, node: &str) -> Option<&NicRecord> {
        self.nics.iter().find(|pair| pair.1.host_node == node).map(|pair| &pair.0)
    }

    fn device_map(&self) -> String {
        let pairs = self.gpus.iter().map(|(old, new)| format!("{}={}", old.uuid, new.uuid));
        pairs.collect::<Vec<_>>().join(",")
    }

    /// A line for each pair, and one with the argument for cuda-checkpoint.
    pub(crate) fn describe(&self) -> Vec<String> {
        let gpus = self.gpus.iter().map(|(old, new)| {
            format!(
                "/dev/nvidia{}: {} -> GPU {} at {}",
                old.minor.0,
                old.uuid,
                new.label(),
                new.bus_id
            )
        });
        let nics = self.nics.iter().map(|(old, new)| {
            format!(
                "/dev/infiniband/{}: {} -> {}",
                old.node,
                old.ibdev.escape_default(),
                new.label().escape_default()
            )
        });
        let map = (!self.gpus.is_empty()).then(|| format!("--device-map {}", self.device_map()));
        gpus.chain(nics).chain(map).collect()
    }
}
