//! `cused run`: a lease, its worker and its view, for the life of one command.

use std::env;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use capabilities::{Capabilities, Policy};
use launch::{Job, mounts};
use sysfsd::View;
use topology::Selection;

use crate::RunOptions;
use crate::checkpoint::{self, Names, Plan};
use crate::container::Container;
use crate::cuse::Numbering;
use crate::grant::{self, IMAGE_VARIABLE};
use crate::worker::{Journal, Worker};

pub(crate) fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root() && mounts::may_mount(),
        "cused run needs root, to make devices and mounts; `sysfsd run` shows the same /sys without it"
    );
    Ok(())
}

pub(crate) fn run(options: RunOptions) -> Result<u8> {
    require_root()?;
    // Before the capture, so that a host without CUSE hears that first.
    crate::cuse::open_channel()?;
    let Plan { mut machine, names, granted, images } = match &options.restore {
        Some(file) => Plan::make(file, &options)?,
        None => {
            let granted = capabilities(&options)?;
            let selection = Selection::default().gpus(&options.gpu).nics(&options.uverbs);
            let machine = topology::capture(Path::new("/sys"), &selection)?;
            Plan { machine, names: Names::default(), granted, images: None }
        }
    };
    if options.restoring.dry_run {
        return Ok(writeln!(std::io::stdout(), "{}", names.describe().join("\n")).map(|()| 0)?);
    }
    names.describe().iter().for_each(|line| tracing::info!("{line}"));

    let mut policy = Policy::new(granted);
    policy.allow_unsealed = options.allow_unsealed;
    policy.privileged_uc = options.privileged_uc;
    let (lease, holdings) =
        grant::grant(&mut machine.snapshot, policy, &options.tables, &names, Numbering::Lowest)?;
    drop(names);
    let manifest = checkpoint::manifest_of(&lease, &machine.snapshot)?;
    options.save_manifest.as_deref().map(|file| manifest.save(file)).transpose()?;
    let journal = Journal::new(&lease, options.trace.as_deref(), options.audit)?;

    // Dropped in reverse: the command ends, and then the worker, which takes its nodes along.
    let worker = Worker::start(&lease, holdings, journal)?;
    let (view, server) = View::new(machine).connect()?;
    let listener = (!options.cuse_only).then_some(&worker);
    let container = Container::new(&lease, view, listener, images.as_ref())?;
    let command = if images.is_some() { &["the job".into()][..] } else { &options.command };
    let (job, (server, _manifest)) =
        Job::start(command, &container, (server, checkpoint::publish(&manifest)?))?;
    let _sessions = server.start()?;
    job.wait()
}

fn capabilities(options: &RunOptions) -> Result<Capabilities> {
    let named = options.caps.iter().flat_map(|list| list.iter()).collect();
    // A workload stops at its first denial, so an audit withholds only what it is told to.
    let default = if options.audit && options.caps.is_empty() { "all" } else { "" };
    let image = env::var_os(IMAGE_VARIABLE).unwrap_or(default.into());
    let (has_gpu, has_nic) = (!options.gpu.is_empty(), !options.uverbs.is_empty());
    grant::capabilities(named, &image.to_string_lossy(), has_gpu, has_nic)
}
