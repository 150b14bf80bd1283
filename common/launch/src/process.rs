//! Forking, signals and exit statuses.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{ForkResult, Pid};
use rustix::process::{WaitOptions, WaitStatus};

use crate::FAILED;

/// The signals that are CMD's to handle, and that no helper process may die of.
const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
];

/// Blocks the signals that are passed on, and SIGCHLD. Returns them, and the mask as it was.
pub fn hold_signals() -> Result<(SigSet, SigSet)> {
    // SAFETY: no handler is installed. An inherited SIG_IGN would discard every exit status.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let held: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    Ok((held, held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?))
}

/// Runs `child` in a new process, which first drops its copy of `parents`.
///
/// The caller must not have started a thread yet. An error in `child` is logged there.
pub fn fork<T>(parents: T, child: impl FnOnce() -> Result<u8>) -> Result<(Child, T)> {
    // SAFETY: the process has one thread, so no lock is held across the fork.
    match unsafe { nix::unistd::fork() }.context("cannot start a process")? {
        ForkResult::Parent { child } => Ok((Child(child), parents)),
        ForkResult::Child => {
            drop(parents);
            let status = catch_unwind(AssertUnwindSafe(child))
                .unwrap_or(Ok(FAILED))
                .unwrap_or_else(|error| {
                    tracing::error!("{error:#}");
                    FAILED
                });
            // SAFETY: always sound. The parent's destructors must not run here as well.
            unsafe { libc::_exit(status.into()) }
        }
    }
}

/// Runs `step` between the fork and the exec of `command`. For a [`crate::Sandbox`] only.
pub fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: the keeper, which spawns the command, has one thread, so `step` may do anything.
    unsafe { command.pre_exec(step) };
}

/// A forked process.
#[derive(Debug)]
pub struct Child(Pid);

impl Child {
    /// Waits for it to end, and gives its status as a shell would.
    pub fn wait(&self) -> Result<u8> {
        loop {
            if let Some(status) = self.check(WaitOptions::empty())? {
                return Ok(status);
            }
        }
    }

    /// The child's exit status, if it has ended.
    pub fn try_wait(&self) -> Result<Option<u8>> {
        self.check(WaitOptions::NOHANG)
    }

    fn check(&self, options: WaitOptions) -> Result<Option<u8>> {
        let pid = rustix::process::Pid::from_raw(self.0.as_raw()).ok_or(Errno::ECHILD)?;
        let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), options))?;
        Ok(ended.map(|(_, status)| shell_status(status)))
    }
}

pub(crate) fn shell_status(status: WaitStatus) -> u8 {
    let number = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    number.and_then(|number| u8::try_from(number).ok()).unwrap_or(FAILED)
}
