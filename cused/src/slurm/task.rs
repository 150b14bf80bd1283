//! Bringing one task into its step's lease: its mounts, its variables and its filter.
//!
//! The task is this process's parent, and waits. Standard input is a socket to it:
//!
//! ```text
//! the filter, and the end of the stream ->        <- the listener
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use launch::mounts::{Detached, MountAttrFlags};
use nix::sched::{CloneFlags, setns};
use rustix::mount::{MountPropagationFlags, mount_change};
use serde::de::IgnoredAny;
use service::config::{Config, ConfigOption};
use service::control::cused::{LeaseReply, LeaseRequest, SOCKET, TaskReply};
use service::{Mount, Name, control, wire};
use topology::DeviceNumber;

use super::devices;
use super::step::Plan;
use crate::families;
use crate::lease::{ListedGpu, PRELOAD_LIST, PRELOAD_PATH};
use crate::run::{add_preload, dev};

/// slurmstepd makes the terminal of `srun --pty` among the host's.
const SHARED: [&str; 2] = ["/dev/pts", "/dev/mqueue"];
const PTMX: (&str, DeviceNumber) = ("ptmx", DeviceNumber { major: 5, minor: 2 });
/// A directory that only root may enter.
const PRIVATE_DIR: &str = "/dev/.gpugate";

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    config: ConfigOption,
    lease: Name,
    /// The task's place among those that the step has on this node
    index: usize,
    /// The job's user
    uid: u32,
    /// What `step` has printed
    plan: String,
}

pub(super) fn enter(options: &Options) -> Result<()> {
    let (config, name) = (&options.config.load()?, &options.lease);
    let plan: Plan = serde_json::from_str(&options.plan).context("the step's plan")?;
    let (daemon, user_namespaces) = (config.run_dir.join(SOCKET), config.slurm.user_namespaces);
    let describe = LeaseRequest::DescribeTask { name: name.clone(), user_namespaces };
    let TaskReply { lease, filter, .. } = control::call(&daemon, &describe)?;
    mount(config, &lease).context("cannot make the task's mounts")?;

    let mut task = service::parent()?;
    task.write_all(&filter)?;
    task.shutdown(Shutdown::Write)?;
    let (_, fds) = wire::receive::<IgnoredAny>(&task)?.context("the task has no filter")?;
    let start = LeaseRequest::StartTask {
        name: name.clone(),
        task: format!("{name}.{}", options.index),
        pid: nix::unistd::getppid().as_raw(),
        uid: options.uid,
    };
    control::call_with::<()>(&daemon, &start, &Vec::from_iter(fds.iter().map(AsFd::as_fd)))?;

    let visible = plan.visible_devices.get(options.index).context("the plan lacks the task")?;
    Ok(std::io::stdout().write_all(variables(&lease, user_namespaces, visible).as_bytes())?)
}

/// Each is `NAME=VALUE` and a NUL, after a `!` if it replaces the job's own and a `?` if not.
fn variables(lease: &LeaseReply, user_namespaces: bool, visible: &Option<String>) -> String {
    let mut defaults = lease.lease.edits.env.clone();
    if user_namespaces {
        // An image has an /etc of its own, and with --contain a /dev too.
        let binds = [PRELOAD_LIST, PRELOAD_PATH].map(|it| format!("type=bind,src={it},dst={it}"));
        defaults.insert("APPTAINER_MOUNT".to_owned(), binds.join("\n"));
    }
    let defaults = defaults.iter().map(|(name, value)| format!("?{name}={value}\0"));
    defaults.chain(visible.iter().map(|it| format!("!CUDA_VISIBLE_DEVICES={it}\0"))).collect()
}

fn mount(config: &Config, reply: &LeaseReply) -> Result<()> {
    let (lease, edits) = (&reply.lease, &reply.lease.edits);
    let is_preload = |it: &&Mount| [PRELOAD_LIST, PRELOAD_PATH].map(Path::new).contains(&&*it.path);
    let binds = Vec::from_iter(edits.mounts.iter().filter(|it| !is_preload(it)));
    let copies = copy_from(lease.owner_pid.context("the lease is no step's")?, &binds)?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;

    let shared = SHARED.iter().map(Detached::copy_if_present).collect::<Result<Vec<_>>>()?;
    let kept = devices::kept(config)?;
    let own = edits.nodes.iter().map(|node| Ok((devices::below_dev(&node.path)?, node.number)));
    let mut nodes = own.collect::<Result<Vec<_>>>()?;
    nodes.extend(kept.iter().map(|(path, number)| (path.as_str(), *number)).chain([PTMX]));
    dev::replace(nodes.into_iter())?;
    for (copy, path) in shared.iter().zip(SHARED) {
        copy.iter().try_for_each(|copy| copy.attach_new(path))?;
    }
    for (copy, Mount { path, .. }) in copies.iter().zip(binds) {
        if path.exists() { copy.attach(path) } else { copy.attach_new(path) }?;
    }

    let gpus = lease.gpus.iter().map(|it| ListedGpu { bus_id: it.clone(), seen_minor: None });
    families::cover_proc("/proc".as_ref(), &Vec::from_iter(gpus), &reply.mig_instances)?;
    if config.slurm.user_namespaces {
        allow_new_proc()?;
    }
    add_preload().context("cannot add the preload")
}

/// Copies the mounts from slurmstepd's namespace, as one of `job_container/tmpfs` may be older than
/// they are.
fn copy_from(stepd: i32, mounts: &[&Mount]) -> Result<Vec<Detached>> {
    let (own, hosts) = ("/proc/self/ns/mnt", &format!("/proc/{stepd}/ns/mnt"));
    ensure!(fs::read_link(own)? != fs::read_link(hosts)?, "the task is in the host's namespace");
    let own = File::open(own)?;
    setns(File::open(hosts)?, CloneFlags::CLONE_NEWNS)?;
    let copy = |mount: &&Mount| Detached::copy_of(&mount.host_path)?.private()?.read_only();
    let copies = mounts.iter().map(copy).collect();
    setns(own, CloneFlags::CLONE_NEWNS)?;
    copies
}

/// The kernel lets a user namespace mount a procfs, as `apptainer --pid` does, only while one with
/// nothing covered is mounted somewhere.
fn allow_new_proc() -> Result<()> {
    DirBuilder::new().mode(0o700).create(PRIVATE_DIR)?;
    Detached::new("proc", &["source=proc"], MountAttrFlags::empty())?
        .attach_new(format!("{PRIVATE_DIR}/proc"))
}
