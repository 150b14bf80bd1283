//! `cused run`: a lease, its worker and its view, for the life of one command.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use capabilities::{Capabilities, Capability, Driver, Policy};
use launch::{Job, mounts};
use sysfsd::View;
use topology::{Selection, Snapshot};

use crate::RunOptions;
use crate::container::Container;
use crate::cuse::Channel;
use crate::lease::{Device, Lease};
use crate::worker::{self, Worker};

pub(crate) fn run(options: RunOptions) -> Result<u8> {
    ensure!(
        nix::unistd::geteuid().is_root() && mounts::may_mount(),
        "cused run needs root, to make devices and mounts; `sysfsd run` shows the same /sys without it"
    );
    // Before the capture, so that a host without CUSE hears that first.
    crate::cuse::open_channel()?;
    let mut machine =
        topology::capture(Path::new("/sys"), &Selection::default().nics(options.uverbs))?;
    let mut policy = Policy::new(options.caps.into_iter().collect::<Capabilities>().for_nic());
    policy.allow_unsealed = options.allow_unsealed;
    policy.privileged_uc = options.privileged_uc;
    let (lease, channels) = grant(&mut machine.snapshot, policy)?;

    // Dropped in reverse: the command ends, and then the worker, which takes its nodes along.
    let worker = Worker::start(&lease, channels)?;
    let (view, server) = View::new(machine).connect()?;
    let container = Container::new(&lease, view, (!options.cuse_only).then_some(&worker))?;
    let (job, server) = Job::start(&options.command, &container, server)?;
    let _sessions = server.start()?;
    job.wait()
}

/// Makes a CUSE node for each of the snapshot's NICs, and has the snapshot show its numbers.
fn grant(snapshot: &mut Snapshot, policy: Policy) -> Result<(Lease, Vec<Channel>)> {
    let nics = snapshot.verbs_devices();
    ensure!(
        nics.len() == snapshot.ibdevs().count(),
        "an RDMA device has no uverbs node; run `modprobe ib_uverbs`"
    );
    if !nics.is_empty() && !policy.allow_unsealed {
        worker::require_seals().context("cannot lease a NIC")?;
    }
    let mut lease = Lease { policy, devices: Vec::new(), passed_through: Vec::new() };
    let mut channels = Vec::new();
    for nic in nics {
        let real = nic
            .number
            .with_context(|| format!("sysfs gives no device numbers for {}", nic.name))?;
        let (channel, node) = Channel::register()?;
        snapshot.renumber(&nic, node);
        lease.devices.push(Device {
            path: format!("infiniband/{}", nic.name),
            driver: Driver::Verbs,
            real,
            node,
        });
        channels.push(channel);
    }
    if policy.granted.has(Capability::Verbs) {
        lease
            .passed_through
            .extend(snapshot.rdma_cm().map(|number| ("infiniband/rdma_cm".to_owned(), number)));
    }
    Ok((lease, channels))
}
