//! The result of loading a source: a snapshot, and what else is known of where it came from.

use crate::model::gpudirect::GpuDirect;
use crate::model::inventory::Inventory;
use crate::model::path;
use crate::model::snapshot::Snapshot;
use crate::source::host::{Host, LiveSysfs};

/// Where NCCL and UCX look for nvidia_peermem and its forerunner, nv_peer_mem.
const PEERMEM_DIRS: [&str; 3] =
    ["module/nvidia_peermem", "module/nv_peer_mem", "kernel/mm/memory_peers"];

/// The selected part of a source.
#[derive(Debug)]
#[non_exhaustive]
pub struct Machine {
    /// The closure of the selected devices.
    pub snapshot: Snapshot,
    /// The source itself, if it is a kernel's sysfs.
    pub live: Option<LiveSysfs>,
    /// Messages about parts of the source that were left out, or that will mislead NCCL.
    pub warnings: Vec<String>,
    /// The source, if it is a sysfs, with all its devices: checks read it as it is.
    pub(crate) origin: Option<(Host, Inventory)>,
}

impl Machine {
    /// Leaves out every sign of nvidia_peermem, so that NCCL and UCX choose dma-buf. The module
    /// finds GPU memory by pid, which fails for memory that a proxy has allocated.
    pub fn hide_peermem(&mut self) {
        let had = GpuDirect::of(&self.snapshot.sys);
        if had.peermem && had.dma_buf == Some(false) && self.snapshot.ibdevs().next().is_some() {
            self.warnings.push(
                "GPUDirect RDMA is off: nvidia_peermem cannot serve a lease, and NVIDIA's \
                 proprietary module exports no dma-buf; use the open kernel modules"
                    .to_owned(),
            );
        }
        let sys = &mut self.snapshot.sys;
        for (dir, name) in PEERMEM_DIRS.map(path::split) {
            if sys.dir(dir).is_some() {
                sys.make(dir).0.remove(name);
            }
        }
        sys.prune_links();
    }
}
