//! The worker: one process for each lease, which holds its CUSE nodes and real device files.
//!
//! ```text
//! over_cuse ----.                         .-> a verb's verdict ----.
//!               +-> request -> dispatch --+                        +-> journal
//! over_seccomp -'                         '-> nvidia: forwarding --'
//! ```

mod audit;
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
mod request;
mod seals;

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow};
use launch::process::{self, Child};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

pub(crate) use self::caller::has_thread_pidfds;
use self::dispatch::Dispatcher;
use self::files::RealFiles;
pub(crate) use self::journal::Journal;
use self::listener::Listener;
pub(crate) use self::listener::try_listener;
pub(crate) use self::nvidia::run;
use self::polls::Polls;
pub(crate) use self::seals::require_support as require_seals;
use crate::grant::Holdings;
use crate::lease::Lease;

/// The supervisor's handle on a worker. Dropping it ends the worker, and so removes the nodes.
pub(crate) struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    pub(crate) fn start(lease: &Lease, holdings: Holdings, journal: Journal) -> Result<Self> {
        let files = RealFiles::new(lease)?;
        let (ours, theirs) = UnixStream::pair()?;
        let (process, socket) =
            process::fork(ours, || serve(lease, &holdings, files, journal, &theirs))?;
        Ok(Self { process, socket })
    }

    /// Hands over the listener of a seccomp filter.
    pub(crate) fn listen_to(&self, listener: &OwnedFd) -> Result<()> {
        let fds = [listener.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
            .context("the worker is gone")?;
        Ok(())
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
    }
}

fn receive_listener(socket: &UnixStream) -> Result<Option<Listener>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next().map(Listener::new),
        _ => None,
    }))
}

/// What all of the worker's threads use.
struct Shared<'a> {
    files: RealFiles<'a>,
    dispatcher: Dispatcher<'a>,
    polls: Polls<'a>,
    /// The most for each source of requests.
    threads: usize,
}

fn serve<'a>(
    lease: &'a Lease,
    holdings: &'a Holdings,
    files: RealFiles<'a>,
    journal: Journal,
    socket: &UnixStream,
) -> Result<u8> {
    // Ctrl-C is for the command, which may still need its devices to shut down.
    process::hold_signals()?;
    // As in `exit_on_error`.
    std::panic::set_hook(Box::new(|panic| exit_on_error(Err(anyhow!("{panic}")))));
    let shared = &Shared {
        files,
        dispatcher: Dispatcher::new(lease, journal)?,
        polls: Polls::new()?,
        threads: if lease.gpus.is_some() { crew::MAX_THREADS } else { 1 },
    };
    confine::confine(lease).context("the worker cannot confine itself")?;

    // The threads never return, so this leaves by exiting.
    thread::scope(|scope| {
        for (channel, device) in holdings.channels.iter().zip(&lease.devices) {
            scope.spawn(move || over_cuse::serve(channel, device, shared));
        }
        if lease.gpus.is_some() {
            scope.spawn(|| exit_on_error(shared.polls.watch()));
        }
        while let Some(listener) = exit_on_error(receive_listener(socket)) {
            scope.spawn(move || over_seccomp::serve(&listener, shared));
        }
        shared.dispatcher.journal.close();
        std::process::exit(0)
    })
}

/// A panic ends the worker, so no thread goes on to find a lock poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Exiting fails every pending call; a dead thread would leave its callers waiting.
fn exit_on_error<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("worker: {error:#}");
        std::process::exit(launch::FAILED.into())
    })
}
