//! Tells sources apart by their content, and loads them.

use std::path::Path;

use crate::error::{Error, Result, bail};
use crate::input::{self, Input};
use crate::model::gpu::Gpu;
use crate::model::selection::Selection;
use crate::model::snapshot::Snapshot;
use crate::model::warnings;
use crate::source::capture::take;
use crate::source::host::Host;
use crate::source::machine::Machine;
use crate::source::presets::{PRESETS, Preset};
use crate::source::{description, import, snapshot_file};
use crate::yaml::Header;

/// Loads a preset by its name, or by its path a live sysfs, a dump in a directory or a tarball,
/// NCCL's or hwloc's XML, a snapshot or a description.
pub fn load(source: &Path, selection: &Selection) -> Result<Machine> {
    load_probed(source, selection, &[])
}

/// Like [`load`], with the facts that NVML has given about a sysfs's GPUs.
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
        Ok(Machine { warnings: warnings::all(&snapshot), snapshot, live: None, origin: None })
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
    let (snapshot, description) = (&snapshot_file::FORMAT, &description::FORMAT);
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
            header.check_version(snapshot).and_then(|()| snapshot_file::parse(text))
        }
        Some(name) if name == description.name => {
            header.check_version(description).and_then(|()| description::parse(text))
        }
        _ => bail!("is not a machine; {expected}"),
    }
}
