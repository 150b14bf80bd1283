//! The worker: one process for each lease, which holds its CUSE nodes and real device files.
//!
//! ```text
//! over_cuse ----.                         .-> a verb's verdict ----.
//!               +-> request -> dispatch --+                        +-> journal
//! over_seccomp -'                         '-> nvidia: forwarding --'
//! ```

mod advice;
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
mod porter;
mod request;
mod seals;
mod served;

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow};
use launch::process::{self, Child};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use service::lock;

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
        let (ours, theirs) = UnixStream::pair()?;
        let (process, socket) = process::fork(ours, || {
            // Ctrl-C is for the command, which may still need its devices to shut down.
            process::hold_signals()?;
            serve(lease, &holdings, files, journal, Role::Run, |_, listen| {
                while let Some(listener) = receive_listener(&theirs)? {
                    listen(listener)?;
                }
                Ok(())
            })
        })?;
        Ok(Self { process, socket, porter })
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
        let _ = self.porter.as_mut().map(std::process::Child::wait);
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
    confine::confine(lease, role).context("the worker cannot confine itself")?;

    // The threads never return, so this leaves by exiting.
    thread::scope(|scope| {
        for (channel, device) in holdings.channels.iter().zip(&lease.devices) {
            scope.spawn(move || over_cuse::serve(channel, device, shared));
        }
        if lease.gpus.is_some() {
            scope.spawn(|| exit_on_error(shared.polls.watch()));
        }
        let listen = |listener| {
            let serve = move || match &shared.advice {
                Some(advice) => advice.while_listening(|| over_seccomp::serve(&listener, shared)),
                None => over_seccomp::serve(&listener, shared),
            };
            Ok(thread::Builder::new().spawn_scoped(scope, serve).map(drop)?)
        };
        exit_on_error(control(&shared.dispatcher.journal, &listen));
        shared.dispatcher.journal.close();
        std::process::exit(0)
    })
}

/// Exiting fails every pending call; a dead thread would leave its callers waiting.
fn exit_on_error<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("worker: {error:#}");
        std::process::exit(launch::FAILED.into())
    })
}
