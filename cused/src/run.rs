//! `cused run`: a lease, its worker and its view, for the life of one command.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use capabilities::{Capabilities, Policy};
use clap::{ArgGroup, Args};
use launch::Job;
use sysfsd::View;
use topology::Selection;

use crate::checkpoint::{self, Names, Plan, RestoreOptions};
use crate::container::Container;
use crate::cuse::Numbering;
use crate::grant::{self, IMAGE_VARIABLE};
use crate::nvidia::TableOptions;
use crate::worker::{Journal, Worker};

#[derive(Args)]
#[command(group = ArgGroup::new("devices").required(true).multiple(true))]
pub(crate) struct RunOptions {
    /// An NVIDIA GPU, by minor, UUID or bus id; may be repeated
    #[arg(long, value_name = "G", group = "devices")]
    pub(crate) gpu: Vec<String>,
    /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); may be repeated
    #[arg(long, value_name = "U", group = "devices")]
    pub(crate) uverbs: Vec<String>,
    /// What the command may ask of a GPU: compute and utility (the default), graphics, video, all (those four), rdma, profiling, fabric-imex-mgmt. Of a NIC: verbs-query, verbs (the default), verbs-raw, verbs-devx
    #[arg(long, value_name = "LIST")]
    pub(crate) caps: Vec<Capabilities>,
    /// Write each request, by name and with its verdict, to this file as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// When the command ends, report the capabilities that it needed. Without --caps, a GPU gets `all`
    #[arg(long)]
    audit: bool,
    #[command(flatten)]
    pub(crate) tables: TableOptions,
    /// Check each verb and then let it run, sealed or not, as a kernel before Linux 6.10 must. The risk: a hostile program can change a verb after the check, and so use its NICs as if it had every capability
    #[arg(long)]
    allow_unsealed: bool,
    /// Have UC queues need verbs-raw, so that tests have a queue to deny on soft-RoCE
    #[arg(long, hide = true)]
    privileged_uc: bool,
    /// Give a lease of NICs nvidiactl and nvidia-uvm too, so that tests can reach NVIDIA's modules with no GPU
    #[arg(long, hide = true, conflicts_with_all = ["gpu", "restore"])]
    nvidia_without_gpu: bool,
    /// Trap no ioctl, as in a container that lacks the seccomp profile; a GPU can then only be queried, and every verb is refused
    #[arg(long)]
    cuse_only: bool,
    /// Write the lease's manifest to this file, before the command starts
    #[arg(long, value_name = "FILE")]
    save_manifest: Option<PathBuf>,
    /// A manifest, whose names the devices get. Without --gpu or --uverbs, its own devices are taken
    #[arg(long, value_name = "FILE", group = "devices")]
    restore: Option<PathBuf>,
    /// The command and its arguments
    #[arg(last = true, required_unless_present_any = ["dry_run", "images"], value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    pub(crate) restoring: RestoreOptions,
}

pub(crate) fn require_root() -> Result<()> {
    ensure!(
        launch::privileges::is_root(),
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
    machine.hide_peermem();

    let mut policy = Policy::new(granted);
    policy.allow_unsealed = options.allow_unsealed;
    policy.privileged_uc = options.privileged_uc;
    let mut made =
        grant::grant(&mut machine.snapshot, policy, &options.tables, &names, Numbering::Lowest)?;
    if options.nvidia_without_gpu {
        made = grant::add_nvidia_driver(made, &machine.snapshot, &options.tables)?;
    }
    let (lease, holdings) = made;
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
