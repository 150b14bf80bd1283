//! Tells sources apart by their content, and loads them.

use std::path::Path;

use crate::capture::take;
use crate::error::{Error, Result, bail};
use crate::gpu::Gpu;
use crate::host::{Host, LiveSysfs};
use crate::input::{self, Input};
use crate::inventory::Inventory;
use crate::presets::{PRESETS, Preset};
use crate::selection::Selection;
use crate::snapshot::{self, Snapshot};
use crate::survey::GpuDirect;
use crate::yaml::Header;
use crate::{check, description, import, path};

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
    /// What was left out of the source, and what in it will mislead NCCL.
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

/// Loads a preset by its name, or by its path a live sysfs, a dump in a directory or a tarball,
/// NCCL's or hwloc's XML, a snapshot or a description.
pub fn load(source: &Path, selection: &Selection) -> Result<Machine> {
    load_probed(source, selection, &[])
}

/// The same, for a sysfs of whose GPUs NVML has told more.
pub fn load_probed(source: &Path, selection: &Selection, gpus: &[Gpu]) -> Result<Machine> {
    let load = || {
        let input = match source.to_str().and_then(Preset::named) {
            Some(preset) => Input::Text(preset.text.to_owned()),
            None if source.is_dir() => return take(Host::open(source)?, selection, gpus),
            None if source.try_exists().is_ok_and(|exists| !exists) => {
                let presets: Vec<&str> = PRESETS.iter().map(|preset| preset.name).collect();
                bail!("is no file, directory or preset; the presets are: {}", presets.join(", "))
            }
            None => input::open(source, input::MAX_BYTES)?,
        };
        let snapshot = match input {
            Input::Tar(tar) => return take((Host::unpack(source, tar)?, None), selection, gpus),
            Input::Text(text) if text.trim_start().starts_with('<') => import::parse(&text)?,
            Input::Text(text) => parse(&text)?,
        };
        let snapshot = snapshot.select(selection)?;
        Ok(Machine { warnings: check::warnings(&snapshot), snapshot, live: None, origin: None })
    };
    load().map_err(|error| error.in_file(source))
}

impl Snapshot {
    /// The reverse of [`to_yaml`](Self::to_yaml).
    pub fn from_yaml(text: &str) -> Result<Self> {
        parse(text)
    }
}

fn parse(text: &str) -> Result<Snapshot> {
    let (snapshot, description) = (&snapshot::file::FORMAT, &description::FORMAT);
    let expected = format!(
        "a snapshot starts with `format: {}`, and a description with `format: {}`; \
         NCCL's and hwloc's XML and tarballs of /sys are read too",
        snapshot.name, description.name
    );
    if text.trim().is_empty() {
        bail!("is empty; {expected}");
    }
    let lookalikes = [
        ("NCCL INFO", "NCCL's log; set NCCL_TOPO_DUMP_FILE, and name the file that it writes"),
        (
            "CPU Affinity",
            "the matrix of `nvidia-smi topo`, which has no PCI tree; run `sysfsd capture` on that node",
        ),
        ("NUMANode L#", "lstopo's drawing; `lstopo node.xml` writes a file that can be read"),
        (
            "-[0000:00]-",
            "lspci's tree, which has no links or NUMA nodes; run `sysfsd capture` on that node",
        ),
        ("git-lfs.github.com/spec", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    ];
    if !text.contains("gpugate-")
        && let Some((_, what)) = lookalikes.iter().find(|sign| text.contains(sign.0))
    {
        bail!("is not a machine: it is {what}");
    }
    let header = Header::of(text)
        .map_err(|error| Error::new(format!("is not a machine ({error}); {expected}")))?;
    match header.format.as_deref() {
        Some(name) if name == snapshot.name => {
            header.check_version(snapshot).and_then(|()| snapshot::file::parse(text))
        }
        Some(name) if name == description.name => {
            header.check_version(description).and_then(|()| description::parse(text))
        }
        _ => bail!("is not a machine; {expected}"),
    }
}
