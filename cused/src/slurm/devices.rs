//! The node's devices that a step might get, each with the real nodes that Slurm grants it by.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{major, minor};
use service::config::Config;
use service::control::sysfsd::DevicesReply;
use topology::DeviceNumber;

use super::cgroups;
use crate::families::{NamedGpus, TableOptions, nvidia};

/// A whole GPU, or a MIG instance.
pub(super) struct GpuUnit {
    /// Its name in a request for a lease.
    pub(super) name: String,
    /// Its GPU's index in sysfsd's list.
    pub(super) gpu: usize,
    pub(super) nodes: Vec<DeviceNumber>,
}

/// In bus order, which is CUDA's among like GPUs.
pub(super) fn gpu_units(config: &Config, node: &DevicesReply) -> Result<Vec<GpuUnit>> {
    let uuids = Vec::from_iter(node.mig.values().flatten().map(|it| it.uuid.clone()));
    // Finding an instance's nodes takes opening them.
    let find = || NamedGpus::find(&uuids, &TableOptions::of(config));
    let named = if uuids.is_empty() { find() } else { cgroups::outside_the_job(find) }?;
    let managed = Vec::from_iter(config.slurm.gpus.iter().map(ToString::to_string));
    let mut units = Vec::new();
    for (gpu, bus_id) in node.devices.gpus.iter().map(|gpu| &gpu.name).enumerate() {
        if !managed.is_empty() && !managed.contains(bus_id) {
            continue;
        }
        let mut add = |name: &String, instance| {
            let nodes = nvidia::real_nodes(bus_id, instance);
            nodes.map(|nodes| units.push(GpuUnit { name: name.clone(), gpu, nodes }))
        };
        if node.mig.contains_key(bus_id) {
            let mut own = named.instances().iter().filter(|it| it.bus_id.to_string() == *bus_id);
            own.try_for_each(|instance| add(&instance.uuid, Some(instance)))?;
        } else {
            add(bus_id, None)?;
        }
    }
    Ok(units)
}

/// The NICs that steps may get and that have a port up, by their indexes in sysfsd's list.
pub(super) fn nics(config: &Config, node: &DevicesReply) -> Result<Vec<(usize, DeviceNumber)>> {
    let (listed, all) = (&config.slurm.nics, &node.devices.nics);
    ensure!(
        listed.is_empty() || all.iter().any(|nic| listed.contains(&nic.name)),
        "slurm.nics in the configuration names none of this node's NICs, which are {:?}",
        Vec::from_iter(all.iter().map(|nic| &nic.name))
    );
    let read = |file: PathBuf| fs::read_to_string(file).unwrap_or_default();
    let uverbs = fs::read_dir("/sys/class/infiniband_verbs").into_iter().flatten().flatten();
    let find = |dir: PathBuf| {
        let ibdev = read(dir.join("ibdev")).trim().to_owned();
        let index = all.iter().position(|nic| nic.name == ibdev && nic.healthy)?;
        let number = DeviceNumber::parse(&read(dir.join("dev")))?;
        (listed.is_empty() || listed.contains(&ibdev)).then_some((index, number))
    };
    let mut found = Vec::from_iter(uverbs.filter_map(|entry| find(entry.path())));
    found.sort_by_key(|nic| nic.0);
    Ok(found)
}

/// The nodes of `slurm.devices` that this host has, each with its path below `/dev`.
pub(super) fn kept(config: &Config) -> Result<Vec<(String, DeviceNumber)>> {
    let node = |path: &PathBuf| {
        let status = path.metadata()?;
        ensure!(status.file_type().is_char_device(), "it is not a character device");
        let number = DeviceNumber { major: major(status.rdev()), minor: minor(status.rdev()) };
        Ok((below_dev(path)?.to_owned(), number))
    };
    let present = config.slurm.devices.iter().filter(|path| path.exists());
    present
        .map(|path| node(path).with_context(|| format!("{}, of slurm.devices", path.display())))
        .collect()
}

pub(super) fn below_dev(path: &Path) -> Result<&str> {
    let rest = path.strip_prefix("/dev").ok().and_then(Path::to_str);
    rest.with_context(|| format!("{} is not below /dev", path.display()))
}
