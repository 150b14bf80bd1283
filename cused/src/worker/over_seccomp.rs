//! The seccomp transport: every trapped ioctl.

use anyhow::Context;
use nix::errno::Errno;

use super::dispatch::Outcome;
use super::files::Found;
use super::listener::{Listener, Notification};
use super::regulars::Regulars;
use super::request::{Request, Transport, Trap};
use super::{Shared, crew};

pub(super) fn serve(listener: &Listener, shared: &Shared<'_>) {
    let Shared { files, dispatcher, .. } = shared;
    let regulars = Regulars::default();
    let handle = |call: &Notification| {
        let Notification { caller, fd, ioctl, .. } = *call;
        let regular = regulars.get(caller);
        let (found, real) = match &regular {
            Some(regular) => regular.identify(fd, files)?,
            None => (files.identify(&caller.stat(fd)?), None),
        };
        let Some(Found { device, is_promoted }) = found else {
            // Letting it run would be a way in: dup2 could put a real file there first.
            if listener.is_pending(call) {
                dispatcher.journal.log_denial(
                    format_args!("ioctl {:#x}", ioctl.number),
                    "the file is not one of this lease's devices",
                );
            }
            return Err(Errno::ENOTTY);
        };
        let (regular, real) = (regular.as_deref(), real.as_ref());
        let transport = Transport::Seccomp(Trap { listener, call, regular, is_promoted, real });
        Ok(dispatcher.dispatch(&Request { transport, files, device, caller, ioctl }))
    };
    // An answer reaches only a thread that still waits, so a reused thread id gains nothing.
    crew::serve(
        shared.threads,
        || listener.receive().context("cannot receive a trapped call"),
        |call, _| {
            listener
                .answer(&call, handle(&call).unwrap_or_else(Outcome::Fail))
                .context("cannot answer a trapped call")
        },
    );
}
