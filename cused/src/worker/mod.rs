//! The worker: one process for each lease, which holds its CUSE nodes and real device files.
//!
//! ```text
//! over_cuse ----.                         .-> a verb's verdict ----.
//!               +-> request -> dispatch --+                        +-> journal
//! over_seccomp -'                         '-> nvidia: forwarding --'
//! ```

mod advice;
mod audit;
mod blocks;
mod caller;
mod confine;
mod crew;
mod dispatch;
mod files;
mod journal;
mod listener;
mod nvidia;
mod over_cuse;
mod over_seccomp;
mod polls;
mod porter;
mod regulars;
mod request;
mod seals;
mod served;
#[cfg(feature = "bench")]
pub(crate) mod stand_in;
mod threads;

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use launch::process::{self, Child};
use service::{lock, wire};

use self::advice::Advice;
pub(crate) use self::caller::has_thread_pidfds;
use self::confine::Role;
use self::dispatch::Dispatcher;
use self::files::RealFiles;
pub(crate) use self::journal::{Counts, Journal};
use self::listener::Listener;
pub(crate) use self::listener::try_listener;
pub(crate) use self::nvidia::run;
use self::polls::Polls;
pub(crate) use self::porter::serve as serve_as_porter;
pub(crate) use self::seals::require_support as require_seals;
pub(crate) use self::served::{Order, Report, Request, serve as serve_as_worker};
use crate::grant::Holdings;
use crate::lease::Lease;

/// The supervisor's handle on a worker. Dropping it ends the worker, and so removes the nodes.
pub(crate) struct Worker {
    process: Child,
    socket: UnixStream,
    porter: Option<std::process::Child>,
}

impl Worker {
    pub(crate) fn start(lease: &Lease, holdings: Holdings, journal: Journal) -> Result<Self> {
        let (files, porter) = RealFiles::new(lease)?;
        // Ctrl-C is for the command, which may still need its devices to shut down.
        let prepare = || process::hold_signals().map(drop);
        let mut worker = Self::fork(lease, holdings, files, journal, prepare)?;
        worker.porter = porter;
        Ok(worker)
    }

    fn fork(
        lease: &Lease,
        holdings: Holdings,
        files: RealFiles<'_>,
        journal: Journal,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (process, socket) = process::fork(ours, || {
            prepare()?;
            serve(lease, &holdings, files, journal, Role::Run, |_, listen| {
                while let Some((_, fds)) = wire::receive::<String>(&theirs)? {
                    fds.into_iter().map(Listener::new).try_for_each(listen)?;
                }
                Ok(())
            })
        })?;
        Ok(Self { process, socket, porter: None })
    }

    /// Hands over the listener of a seccomp filter.
    pub(crate) fn listen_to(&self, listener: &OwnedFd) -> Result<()> {
        // It needs no answer, as a read ends at the descriptor that it brings.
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
        let _ = self.porter.as_mut().map(std::process::Child::wait);
    }
}

/// What all of the worker's threads use.
struct Shared<'a> {
    files: RealFiles<'a>,
    dispatcher: Dispatcher<'a>,
    polls: Polls<'a>,
    advice: Option<Arc<Advice>>,
    /// The most for each source of requests.
    threads: usize,
}

/// Serves for as long as `control` does, which hands it listeners.
fn serve<'a>(
    lease: &'a Lease,
    holdings: &'a Holdings,
    files: RealFiles<'a>,
    journal: Journal,
    role: Role,
    control: impl FnOnce(&Journal, &(dyn Fn(Listener) -> Result<()> + Sync)) -> Result<()>,
) -> Result<u8> {
    // As in `exit_on_error`.
    std::panic::set_hook(Box::new(|panic| exit_on_error(Err(anyhow!("{panic}")))));
    let shared = &Shared {
        files,
        dispatcher: Dispatcher::new(lease, journal)?,
        polls: Polls::new()?,
        advice: (role == Role::Served).then(Advice::new),
        threads: if lease.gpus.is_some() { crew::MAX_THREADS } else { 1 },
    };
    launch::heap::trim();
    if lease.gpus.is_some() {
        fix_address_space().context("the worker cannot reserve its memory")?;
    }
    confine::confine(lease, role).context("the worker cannot confine itself")?;

    const NO_THREAD: &str = "cannot start a thread";
    // The threads never return, so this leaves by exiting.
    threads::scope(|scope| {
        for (channel, device) in holdings.channels.iter().zip(&lease.devices) {
            let started = scope.spawn(move || over_cuse::serve(channel, device, shared));
            exit_on_error(started.context(NO_THREAD));
        }
        if lease.gpus.is_some() {
            exit_on_error(scope.spawn(|| exit_on_error(shared.polls.watch())).context(NO_THREAD));
        }
        let listen = |listener| {
            let serve = move || match &shared.advice {
                Some(advice) => advice.while_listening(|| over_seccomp::serve(&listener, shared)),
                None => over_seccomp::serve(&listener, shared),
            };
            Ok(scope.spawn(serve)?)
        };
        exit_on_error(control(&shared.dispatcher.journal, &listen));
        shared.dispatcher.journal.close();
        std::process::exit(0)
    })
}

/// Maps all the memory that the worker is likely to need. [`blocks`] says why.
fn fix_address_space() -> Result<()> {
    // The kernel's thread that makes huge pages takes the same lock.
    nix::sys::prctl::set_thp_disable(true)?;
    launch::heap::reserve(32 << 20);
    // For 64 calls at once, each with a stack and two buffers, and for the threads that wait.
    Ok(blocks::reserve(3 * 64 + 32)?)
}

/// Exiting fails every pending call; a dead thread would leave its callers waiting.
fn exit_on_error<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("worker: {error:#}");
        std::process::exit(launch::FAILED.into())
    })
}
