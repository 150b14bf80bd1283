//! The worker: one process for each lease, which holds its CUSE nodes and real device files.
//!
//! ```text
//! over_cuse ----.
//!               +-> dispatch -> verdict
//! over_seccomp -'
//! ```

mod caller;
mod dispatch;
mod files;
mod listener;
mod over_cuse;
mod over_seccomp;
mod seals;

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result};
use launch::process::{self, Child};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::thread::{CapabilitySet, CapabilitySets};

use self::dispatch::Dispatcher;
use self::files::RealFiles;
use self::listener::Listener;
pub(crate) use self::seals::require_support as require_seals;
use crate::cuse::Channel;
use crate::lease::Lease;

/// The supervisor's handle on a worker. Dropping it ends the worker, and so removes the nodes.
pub(crate) struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    /// `channels` are those of the lease's devices, in order.
    pub(crate) fn start(lease: &Lease, channels: Vec<Channel>) -> Result<Self> {
        let files = RealFiles::new(lease)?;
        let (ours, theirs) = UnixStream::pair()?;
        let (process, socket) = process::fork(ours, || serve(lease, channels, &files, &theirs))?;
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
                "the worker ended early, with status {status}; from then on every verb failed"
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

fn serve(
    lease: &Lease,
    channels: Vec<Channel>,
    files: &RealFiles,
    socket: &UnixStream,
) -> Result<u8> {
    // Ctrl-C is for the command, which may still need its devices to shut down.
    process::hold_signals()?;
    confine(lease).context("the worker cannot confine itself")?;
    let dispatcher = &Dispatcher::new(lease)?;

    // The threads never return, so this leaves by exiting.
    thread::scope(|scope| {
        for (channel, device) in channels.into_iter().zip(&lease.devices) {
            scope.spawn(move || {
                exit_on_error(over_cuse::serve(&channel, device, files, dispatcher))
            });
        }
        while let Some(listener) = exit_on_error(receive_listener(socket)) {
            scope.spawn(move || {
                exit_on_error(over_seccomp::serve(&listener, lease, files, dispatcher))
            });
        }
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

/// Keeps only what it takes to read a caller's memory and look at its descriptors and seals.
fn confine(lease: &Lease) -> Result<()> {
    let mut kept = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    kept.set(seals::CAPABILITY, !lease.policy.allow_unsealed);
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    rustix::thread::set_no_new_privs(true)?;
    rustix::thread::set_name(c"cused-worker")?;
    Ok(())
}
