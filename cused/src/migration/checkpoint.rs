//! The runtime's `checkpoint`, for a container on a lease.

use anyhow::{Context, Result, ensure};
use launch::process::hold_signals;
use launch::procfs::Task;
use service::config::Config;
use service::control::cused::{LeaseReply, LeaseRequest, ask};
use service::records;

use super::mounts;
use super::runtime::{Runtime, process_tree};
use crate::checkpoint::{self, ContainerRecord, DumpRecord, Suspended};
use crate::daemon::Bundle;

/// The lease's manifest, among the images.
pub(super) const MANIFEST: &str = "manifest.json";

pub(super) fn checkpoint(config: &Config, runtime: &Runtime, leave_running: bool) -> Result<u8> {
    let bundle = Bundle::read(&runtime.bundle)?;
    let mut leases = leases_of(config, &runtime.id)?;
    // Another engine's container may have the same id.
    leases.retain(|it| it.lease.edits.nodes.iter().all(|node| bundle.has(&node.path, node.number)));
    if leases.is_empty() {
        return Err(runtime.exec());
    }
    let suspended = dump(config, runtime, &bundle, &leases).with_context(|| {
        format!("the container {} is not checkpointed, and goes on", runtime.id)
    })?;
    if leave_running {
        return suspended.resume().map(|()| 0);
    }
    suspended.forget();
    Ok(0)
}

/// The leases that count a container with this id. One that others are joined to comes first.
pub(super) fn leases_of(config: &Config, id: &str) -> Result<Vec<LeaseReply>> {
    let mut all: Vec<LeaseReply> = ask(config, &LeaseRequest::List {})?;
    all.retain(|it| it.lease.containers.iter().any(|other| other == id));
    all.sort_by_key(|it| it.lease.joined_to.is_some());
    Ok(all)
}

/// The settings of a container's leases, of which there must be one.
pub(super) fn record_of(leases: &[LeaseReply]) -> ContainerRecord {
    let (first, mut nodes) = (&leases[0], leases.iter().flat_map(|it| &it.lease.edits.nodes));
    ContainerRecord {
        lease: first.lease.name.clone(),
        isolation: leases.iter().find(|it| !it.lease.gpus.is_empty()).unwrap_or(first).isolation,
        withhold_rdma_cm: !nodes.any(|node| node.path.ends_with("rdma_cm")),
        driver_files: Default::default(),
        has_ld_cache: false,
    }
}

fn dump(
    config: &Config,
    runtime: &Runtime,
    bundle: &Bundle,
    leases: &[LeaseReply],
) -> Result<Suspended> {
    checkpoint::require_support(std::env::consts::ARCH)?;
    let state = runtime.state()?;
    ensure!(state.status == "running", "it is {}, and libcuda must run in it", state.status);
    let (root, own) = (Task(state.pid), Task(std::process::id().cast_signed()));
    ensure!(
        root.link("ns/user") == own.link("ns/user"),
        "it has a user namespace, with which no lease can be restored so far"
    );

    let (mut record, images) = (record_of(leases), &runtime.images);
    // The images hold all of the container's memory.
    records::make_private(images)?;
    checkpoint::manifest_of_served(config, &record.lease)?.save(&images.join(MANIFEST))?;
    let criu = mounts::before_dump(root, bundle, images, &mut record)?;

    // A checkpoint that was cut short would leave the container without its GPUs.
    let (_, mask) = hold_signals()?;
    let suspended = Suspended::new(&checkpoint::libcuda_of(config), &process_tree(root))?;
    DumpRecord { cuda_pids: suspended.pids(), container: Some(record) }.save(images)?;
    let mut command = runtime.command(mask);
    let _file = criu.give_to(&mut command)?;
    let status = command.status().context("cannot run the runtime")?;
    ensure!(status.success(), runtime.failure("checkpoint", "dump.log", status));
    Ok(suspended)
}
