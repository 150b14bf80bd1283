//! The worker of `cused run`, which is a child of its supervisor.

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use launch::process::{self, Child};
use service::wire;

use super::confine::Role;
use super::journal::Journal;
use super::serve::Prepared;
use crate::families::Holdings;
use crate::lease::Lease;
use crate::lease::window::FilterFacts;

/// The supervisor's handle on a worker. Dropping it ends the worker, and so removes the nodes.
pub(crate) struct Worker {
    process: Child,
    socket: UnixStream,
    helpers: Vec<std::process::Child>,
}

impl Worker {
    pub(crate) fn start(lease: &Lease, holdings: Holdings, journal: Journal) -> Result<Self> {
        let (prepared, helpers) = Prepared::new(lease, holdings)?;
        // Ctrl-C is for the command, which may still need its devices to shut down.
        let mut worker = Self::fork(prepared, journal, || process::hold_signals().map(drop))?;
        worker.helpers = helpers.into_iter().map(|helper| helper.process).collect();
        Ok(worker)
    }

    /// `set_up` runs first in the new process.
    pub(crate) fn fork(
        prepared: Prepared<'_>,
        journal: Journal,
        set_up: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (process, socket) = process::fork(ours, || {
            set_up()?;
            prepared.serve(journal, Role::Run, |_, listen| {
                while let Some((_, fds)) = wire::receive::<String>(&theirs)? {
                    fds.into_iter()
                        .try_for_each(|listener| listen(listener, FilterFacts::OF_RUN))?;
                }
                Ok(())
            })
        })?;
        Ok(Self { process, socket, helpers: Vec::new() })
    }

    /// Hands over the listener of a seccomp filter.
    pub(crate) fn listen_to(&self, listener: &OwnedFd) -> Result<()> {
        // The message needs no answer, as a read ends at the descriptor that it brings.
        wire::send(&self.socket, &"listen", &[listener.as_fd()]).context("the worker is gone")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Ok(status @ 1..) = self.process.wait() {
            tracing::error!(
                "the worker ended early, with status {status}; from then on every request failed"
            );
        }
        self.helpers.iter_mut().for_each(|helper| _ = helper.wait());
    }
}
