//! Runs the program that holds NCCL: over FUSE where that is allowed, and else on copies.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use launch::mounts;
use launch::{Job, Sandbox};
use nccl::NcclRun;

use crate::fs::{self, Mounts, Server};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// Whether a view can be mounted here. If so, this process now has the right to.
pub(super) fn may_use_fuse() -> bool {
    // A container may refuse any one step, and a process cannot leave a user namespace again.
    let probe = launch::process::fork((), || {
        let mount = mounts::gain_right_to_mount().and_then(|()| {
            mounts::enter_private_namespace()?;
            fs::new_connection(None)?.1.attach("/sys")
        });
        Ok(mount.inspect_err(|cause| tracing::debug!("no FUSE: {cause:#}")).is_err().into())
    });
    probe.and_then(|(child, ())| child.wait()).is_ok_and(|status| status == 0)
        && mounts::gain_right_to_mount().is_ok()
}

/// Runs NCCL to its end, and gives its exit status.
pub(super) fn run(run: &NcclRun, program: &Path, fuse: Option<(Mounts, Server)>) -> Result<u8> {
    tracing::debug!(
        "NCCL reads {}",
        if fuse.is_some() { "the view over FUSE" } else { "a copy of the view" }
    );
    let (mounts, server) = fuse.unzip();
    let (job, server) = Job::start(&run.argv(program), &Cluster { mounts, run }, server)?;
    let _sessions = server.map(Server::start).transpose()?;
    std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let start = Instant::now();
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                tracing::info!("{} s: {}", start.elapsed().as_secs(), run.progress());
            }
        });
        let status = job.wait();
        drop(running);
        status
    })
}

struct Cluster<'a> {
    mounts: Option<Mounts>,
    run: &'a NcclRun,
}

impl Sandbox for Cluster<'_> {
    const PID_NAMESPACE: bool = false;

    fn needs_mounts(&self) -> bool {
        self.mounts.is_some()
    }

    fn enter(&self, command: &mut Command) -> Result<()> {
        self.mounts.iter().try_for_each(|mounts| mounts.cover_sys(None, command))?;
        // The stubs show NCCL only loopback addresses, so the host's own loopback will do too.
        let private =
            mounts::gain_right_to_mount().and_then(|()| launch::network::enter_private_namespace());
        if let Err(cause) = private {
            tracing::debug!("the nodes talk over this host's loopback: {cause:#}");
        }
        self.run.prepare(command);
        Ok(())
    }
}
