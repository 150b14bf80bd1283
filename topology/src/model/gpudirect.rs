//! Which means of GPUDirect RDMA a machine's sysfs shows.

use serde::Serialize;

use crate::model::sysfs::Sysfs;

/// The file by which NCCL knows that nvidia_peermem is loaded.
pub(crate) const PEERMEM: &str = "module/nvidia_peermem/version";

/// The two means of GPUDirect RDMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GpuDirect {
    /// Whether nvidia_peermem, or its forerunner, is loaded.
    pub peermem: bool,
    /// Whether NVIDIA's module is the open one, which alone exports dma-bufs.
    pub dma_buf: Option<bool>,
}

impl GpuDirect {
    pub(crate) fn of(sysfs: &impl Sysfs) -> Self {
        let line = |path| sysfs.line(path).ok().flatten();
        let signs = [
            PEERMEM,
            "kernel/mm/memory_peers/nv_mem/version",
            "kernel/mm/memory_peers/nv_mem_nc/version",
        ];
        Self {
            peermem: signs.into_iter().any(|path| line(path).is_some()),
            // P stands for proprietary.
            dma_buf: line("module/nvidia/taint").map(|taint| !taint.contains('P')),
        }
    }
}
