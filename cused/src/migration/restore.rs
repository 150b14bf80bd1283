//! The runtime's `restore`, for a container that had a lease.

use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use launch::process::hold_signals;
use launch::procfs::Task;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use service::config::Config;
use service::control;
use service::control::cused::{JoinReply, LeaseRequest, PRELOAD_PATH, SOCKET, TaskReply, ask};
use topology::remap::{GpuRecord, Manifest};

use super::checkpoint::MANIFEST;
use super::mounts;
use super::runtime::{Runtime, process_tree};
use super::target::Target;
use crate::checkpoint::{self, DumpRecord};
use crate::daemon::{self, Bundle};
use crate::sys::libcuda::GpuPair;

const POLL: Duration = Duration::from_millis(200);

/// What is left to do once CRIU has brought the processes back, stopped.
struct Completion<'a> {
    config: &'a Config,
    runtime: &'a Runtime,
    prepared: TaskReply,
    has_profile: bool,
    cuda_pids: Vec<u32>,
    gpu_pairs: Vec<GpuPair>,
}

pub(super) fn restore(
    config: &Config,
    runtime: &Runtime,
    target: &Target,
    detach: bool,
) -> Result<u8> {
    let Runtime { bundle, images, .. } = runtime;
    let DumpRecord { cuda_pids, container } = DumpRecord::load(images)?;
    let Some(record) = container else {
        ensure!(
            target.is_empty() && !Bundle::read(bundle)?.mounts_on(PRELOAD_PATH.as_ref()),
            "{}: holds no checkpoint of a container with a lease",
            images.display()
        );
        return Err(runtime.exec());
    };
    checkpoint::require_support(std::env::consts::ARCH)?;
    // Before its bundle is changed.
    ensure!(runtime.state().is_err(), "there is a container {} already", runtime.id);
    let saved = Manifest::load(&images.join(MANIFEST))?;
    let name = target.lease(config, &saved, &record)?;
    let own = checkpoint::manifest_of_served(config, &name)?;
    let successor = |old: &GpuRecord| {
        Some((old.clone(), own.gpus.iter().find(|new| new.minor == old.minor)?.clone()))
    };
    let gpu_pairs =
        checkpoint::gpu_pairs(&Vec::from_iter(saved.gpus.iter().filter_map(successor)))?;
    let view = daemon::views(config).join(name.as_str());
    let prepared = ask(config, &LeaseRequest::PrepareRestore { bundle: bundle.clone(), name })?;
    let host: JoinReply = ask(config, &LeaseRequest::Join { bundle: bundle.clone() })?;
    let bundle = Bundle::read(bundle)?;
    let mut criu = mounts::before_restore(&record, &host, runtime, &bundle)?;
    criu.leave_stopped();

    // A restore that was cut short would leave a container that never runs.
    let (held, mask) = hold_signals()?;
    let mut command = runtime.command(mask);
    mounts::shield_view(&mut command, view);
    let file = criu.give_to(&mut command)?;
    let mut child = command.spawn().context("cannot run the runtime")?;
    let root = await_criu(runtime, &mut child, detach)?;
    drop(file);
    let has_profile = bundle.profile().is_some_and(|it| it.notifies_cused(config));
    let completion = Completion { config, runtime, prepared, has_profile, cuda_pids, gpu_pairs };
    if let Err(error) = completion.run(root) {
        let _ = kill(Pid::from_raw(root.0), Signal::SIGKILL);
        let _ = child.wait();
        let _ = runtime.output(&["delete", "--force"]);
        return Err(error.context("the container is not restored; its checkpoint is as it was"));
    }
    let status = pass_signals(&mut child, held)?;
    Ok(status.code().and_then(|code| code.try_into().ok()).unwrap_or(launch::FAILED))
}

/// Gives the container's first process. Without `--detach`, the runtime stays for as long as that.
fn await_criu(runtime: &Runtime, child: &mut Child, detach: bool) -> Result<Task> {
    let is_left_stopped = |process: &Task| process.state() == Some('T');
    loop {
        match if detach { Some(child.wait()?) } else { child.try_wait()? } {
            Some(status) if status.success() => {
                // A runtime gives 0 for one that has ended, which to `kill` is a whole group.
                let pid = runtime.state()?.pid;
                ensure!(pid > 0, "the container has ended");
                return Ok(Task(pid));
            }
            Some(status) => return Err(runtime.failure("restore", "restore.log", status)),
            None => thread::sleep(POLL),
        }
        if let Ok(state) = runtime.state()
            && let tree @ [root, ..] = &process_tree(Task(state.pid))[..]
            && tree.iter().all(is_left_stopped)
        {
            return Ok(*root);
        }
    }
}

fn pass_signals(child: &mut Child, held: SigSet) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        match held.wait()? {
            Signal::SIGCHLD => {}
            signal => kill(Pid::from_raw(child.id().cast_signed()), signal)?,
        }
    }
}

impl Completion<'_> {
    /// The container runs no instruction until it has its devices and its listeners.
    fn run(&self, root: Task) -> Result<()> {
        let Self { config, runtime, prepared, .. } = self;
        // CRIU puts it into the cgroup that it had. systemd then removes the new, empty one.
        const ASTRAY: &str =
            "it is not in the cgroup that has its device rules; restore it under its old name";
        let (job, members) = (process_tree(root), runtime.members().context(ASTRAY)?);
        ensure!(job.first() == Some(&root), "it has ended");
        ensure!(job.iter().all(|process| members.contains(process)), ASTRAY);
        let (bundle, container, pid) = (runtime.bundle.clone(), runtime.id.clone(), root.0);
        let start =
            LeaseRequest::Start { bundle: bundle.clone(), container: container.clone(), pid };
        mounts::after_restore(root, &prepared.lease.lease.edits, &ask(config, &start)?)?;

        if self.has_profile {
            let request = LeaseRequest::Listen { bundle, container, pid };
            let socket = config.run_dir.join(SOCKET);
            let listen = |fd: &OwnedFd| control::call_with(&socket, &request, &[fd.as_fd()]);
            for &process in &job {
                checkpoint::reattach(process, &prepared.filter, listen).with_context(|| {
                    format!("cannot give process {} its filter back", process.0)
                })?;
            }
        }
        job.iter().try_for_each(|process| kill(Pid::from_raw(process.0), Signal::SIGCONT))?;
        let libcuda = checkpoint::libcuda_of(config);
        checkpoint::resume_restored(&libcuda, &job, &self.cuda_pids, &self.gpu_pairs)
    }
}
