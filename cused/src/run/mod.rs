//! `cused run`: a lease, its worker and its view, for the life of one command.

mod cgroup;
mod container;
pub(crate) mod dev;
mod kernel_files;
mod options;
mod privileges;

use std::env;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use capabilities::{Capabilities, Capability, Policy};
use launch::Job;
use sysfsd::View;

use self::container::Container;
pub(crate) use self::container::{add_preload, try_device_rules};
pub(crate) use self::options::{OWN_FLAGS, RunOptions};
use crate::checkpoint::{self, Offer, Plan};
use crate::families::{self, GrantOptions, NamedGpus};
use crate::lease::{IMAGE_VARIABLE, SavedNames, grant_capabilities};
use crate::seccomp::filter::Allowances;
use crate::transport::cuse::{self, Numbering, Reservations};
use crate::worker::{Journal, Worker};

pub(crate) fn require_root() -> Result<()> {
    ensure!(
        launch::privileges::is_root(),
        "cused run needs root, to make devices and mounts; `sysfsd run` shows the same /sys without it"
    );
    Ok(())
}

pub(crate) fn run(options: &RunOptions) -> Result<u8> {
    require_root()?;
    // Opened before the capture, so that a host without CUSE hears that first. The file keeps the
    // job's minors until the job has ended.
    let reserved = cuse::open_channel()?;
    let Plan { mut machine, gpus, names, granted, images } = plan(options)?;
    if options.restoring.dry_run {
        return Ok(writeln!(std::io::stdout(), "{}", names.describe().join("\n")).map(|()| 0)?);
    }
    names.describe().iter().for_each(|line| tracing::info!("{line}"));

    if options.withhold_rdma_cm {
        machine.hide_rdma_cm();
    }
    let mut policy = Policy::new(granted);
    policy.allow_unsealed = options.allow_unsealed;
    policy.isolation = options.isolation;
    policy.privileged_uc = options.privileged_uc;
    let grant = GrantOptions {
        policy,
        tables: &options.tables,
        names: &names,
        gpus: &gpus,
        imex_channel: options.imex_channel,
        numbering: Numbering::Lowest(Reservations(reserved.try_clone()?)),
        nvidia_without_gpu: options.nvidia_without_gpu,
    };
    let (lease, holdings) = families::grant(&mut machine, grant)?;
    drop(names);
    let manifest = families::manifest_of(&lease, &holdings, &machine.snapshot)?;
    options.save_manifest.as_deref().map(|file| manifest.save(file)).transpose()?;
    let driver = manifest.driver.clone();
    let journal = Journal::new(&lease, driver, options.trace.as_deref(), options.audit)?;

    // Dropped in reverse: the command ends, and then the worker, which takes its nodes along.
    let worker = Worker::start(&lease, holdings, journal)?;
    let (view, server) = View::new(machine).connect()?;
    let listener = (!options.cuse_only).then_some(&worker);
    let allowed = Allowances { user_namespaces: options.allow_user_namespaces, host_calls: false };
    let container = Container::new(&lease.container, view, listener, images.as_ref(), allowed)?;
    let command = if images.is_some() { &["the job".into()][..] } else { &options.command };
    let (job, (server, _manifest)) =
        Job::start(command, &container, (server, checkpoint::publish(&manifest)?))?;
    let _sessions = server.start()?;
    job.wait()
}

fn plan(options: &RunOptions) -> Result<Plan> {
    let named: Capabilities = options.caps.iter().flat_map(|list| list.iter()).collect();
    let (gpus, nics) = (&options.gpu, &options.uverbs);
    if let Some(file) = &options.restore {
        let named = options.imex_channel.map_or(named, |_| named.with(Capability::ImexChannel));
        let offer = Offer { gpus, nics, capabilities: named, tables: &options.tables };
        return Plan::make(file, &offer, &options.restoring);
    }
    // A workload stops at its first denial, so an audit withholds only what it is told to.
    let default = if options.audit && options.caps.is_empty() { "all" } else { "" };
    let image = env::var_os(IMAGE_VARIABLE).unwrap_or(default.into());
    let granted =
        grant_capabilities(named, &image.to_string_lossy(), !gpus.is_empty(), !nics.is_empty())?;
    let gpus = NamedGpus::find(gpus, &options.tables)?;
    let machine = topology::capture(Path::new("/sys"), &gpus.selection().nics(nics))?;
    Ok(Plan { machine, gpus, names: SavedNames::default(), granted, images: None })
}
