//! The seccomp transport: every trapped ioctl, and the calls that the fence traps.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::caller::Caller;
use super::caller_cache::{CachedCaller, CallerCache};
use super::files::{Found, RealFiles};
use super::interface::{Refusal, Server, Transport};
use super::request::{Pending, Protection, Request, Target};
use crate::lease::window::{self, FencedCall};
use crate::sys::listener::{Listener, Notification, OtherCall, Reply, Tag, Trapped};

/// The calls of the processes under one seccomp filter.
pub(crate) struct NotifyTransport<'a> {
    listener: Listener,
    files: &'a RealFiles<'a>,
    callers: CallerCache,
    protection: Protection,
}

impl<'a> NotifyTransport<'a> {
    pub(crate) fn new(listener: OwnedFd, files: &'a RealFiles<'a>, protection: Protection) -> Self {
        Self {
            listener: Listener::new(listener),
            files,
            callers: CallerCache::default(),
            protection,
        }
    }

    /// The verdict rests on registers alone, so the call can safely go on.
    fn guard_window(&self, call: &OtherCall, server: &dyn Server) -> Reply {
        // An operator's profile may trap more than ours.
        let Some(fenced) = FencedCall::ALL.into_iter().find(|it| it.number() == call.number) else {
            return Reply::Fail(Errno::ENOSYS);
        };
        if !self.protection.is_fenced || !fenced.threatens(call.arguments) {
            return Reply::Continue;
        }
        server.refused(&Refusal {
            caller: Caller(call.thread),
            device: None,
            call: &format!("{}()", fenced.name()),
            why: &format!(
                "it could replace memory below {:#x}, where sealed verbs are kept; a program that \
                 must do so needs Linux 6.10 with the built-in seccomp profile, a lease without \
                 a NIC, or --allow-unsealed (for cused serve, cused.allow_unsealed)",
                window::bounds().end
            ),
        });
        Reply::Fail(Errno::EPERM)
    }

    fn decide(&self, call: &Notification, server: &dyn Server) -> Result<Reply, Errno> {
        let Self { listener, files, callers, protection } = self;
        let Notification { thread, fd, ioctl, .. } = *call;
        let caller = Caller(thread);
        let identify = |cached: Option<Arc<CachedCaller>>| match &cached {
            Some(known) => known.identify(fd, files).map(|found| (cached, found)),
            None => caller.stat(fd).map(|file| (None, (files.identify(&file), None))),
        };
        let (cached, (found, real)) =
            identify(callers.get(caller)).or_else(|_| identify(callers.renew(caller)))?;
        let Some(Found { device, is_promoted }) = found else {
            // Letting the ioctl run would be a way in: dup2 could put a real file there first.
            if listener.is_pending(call) {
                server.refused(&Refusal {
                    caller,
                    device: None,
                    call: &format!("ioctl {:#x}", ioctl.number),
                    why: "the file is not one of this lease's devices",
                });
            }
            return Err(Errno::ENOTTY);
        };
        let (cached, real) = (cached.as_deref(), real.as_ref());
        let pending =
            &TrappedCall { listener, call, cached, is_promoted, real, protection: *protection };
        Ok(server.ioctl(&Request { pending, files, device, caller, ioctl }))
    }
}

impl Transport for NotifyTransport<'_> {
    type Message = Trapped;

    fn receive(&self) -> Result<Option<Trapped>> {
        self.listener.receive().context("cannot receive a trapped call")
    }

    fn handle(&self, call: Trapped, server: &dyn Server, _: bool) -> Result<()> {
        // An answer reaches only a thread that still waits, so a reused thread id gains nothing.
        let answered = match call {
            Trapped::Ioctl(call) => {
                self.listener.answer(&call, self.decide(&call, server).unwrap_or_else(Reply::Fail))
            }
            Trapped::Other(call) => {
                self.listener.answer_other(&call, self.guard_window(&call, server))
            }
        };
        answered.context("cannot answer a trapped call")
    }
}

struct TrappedCall<'a> {
    listener: &'a Listener,
    call: &'a Notification,
    cached: Option<&'a CachedCaller>,
    is_promoted: bool,
    real: Option<&'a Arc<OwnedFd>>,
    protection: Protection,
}

impl Pending for TrappedCall<'_> {
    fn target(&self) -> Target<'_> {
        Target::Descriptor { fd: self.call.fd, is_promoted: self.is_promoted, real: self.real }
    }

    fn tag(&self) -> Option<Tag> {
        self.call.tag
    }

    fn cached_caller(&self) -> Option<&CachedCaller> {
        self.cached
    }

    fn protection(&self) -> Protection {
        self.protection
    }

    fn still_waits(&self) -> bool {
        self.listener.is_pending(self.call)
    }

    fn add_fd(
        &self,
        file: BorrowedFd<'_>,
        replacing: Option<RawFd>,
        close_on_exec: bool,
    ) -> Result<RawFd, Errno> {
        self.listener.add_fd(self.call, file, replacing, close_on_exec)
    }
}
