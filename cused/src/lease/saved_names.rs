//! The names under which a restored job knows its devices.

use std::os::fd::OwnedFd;

use topology::remap::{Device, GpuRecord, Manifest, NicRecord};
use topology::{BusId, Snapshot};

/// Each saved device, with the one that takes its place. A fresh lease has none.
#[derive(Default)]
pub(crate) struct SavedNames {
    pub(crate) gpus: Vec<(GpuRecord, GpuRecord)>,
    pub(crate) nics: Vec<(NicRecord, NicRecord)>,
    /// A GPU keeps its device instance only while it is open.
    pub(crate) _open: Vec<OwnedFd>,
}

/// The bus id that libcuda has for a GPU of `manifest`, through every move.
pub(crate) fn first_bus_id(manifest: &Manifest, gpu: &GpuRecord) -> BusId {
    *manifest.former_bus_ids.get(&gpu.minor).unwrap_or(&gpu.bus_id)
}

impl SavedNames {
    /// Gives a lease the names of its own manifest again, and its view the former bus ids.
    pub(crate) fn renew(own: &Manifest, view: &mut Snapshot) -> Self {
        for gpu in &own.gpus {
            view.add_former_id(gpu.bus_id, first_bus_id(own, gpu));
        }
        Self {
            gpus: own.gpus.iter().map(|gpu| (gpu.clone(), gpu.clone())).collect(),
            nics: own.nics.iter().map(|nic| (nic.clone(), nic.clone())).collect(),
            _open: Vec::new(),
        }
    }

    /// The saved GPU whose place the host's GPU at this address takes.
    pub(crate) fn of_gpu(&self, bus_id: BusId) -> Option<&GpuRecord> {
        self.gpus.iter().find(|pair| pair.1.bus_id == bus_id).map(|pair| &pair.0)
    }

    pub(crate) fn of_nic(&self, ibdev: &str) -> Option<&NicRecord> {
        self.nics.iter().find(|pair| pair.1.ibdev == ibdev).map(|pair| &pair.0)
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
