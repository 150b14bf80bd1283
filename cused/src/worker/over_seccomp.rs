//! The seccomp transport: every trapped ioctl.

use anyhow::Context;
use nix::errno::Errno;

use super::dispatch::Outcome;
use super::files::Found;
use super::listener::{Listener, Notification};
use super::request::{Request, Transport};
use super::{Shared, crew};

pub(super) fn serve(listener: &Listener, shared: &Shared<'_>) {
    let Shared { files, dispatcher, .. } = shared;
    let handle = |call: &Notification| {
        let Some(Found { device, .. }) = files.identify(&call.caller.stat(call.fd)?) else {
            // Letting it run would be a way in: dup2 could put a real file there first.
            dispatcher.journal.log_denial(
                format_args!("ioctl {:#x}", call.ioctl.number),
                "the file is not one of this lease's devices",
            );
            return Err(Errno::ENOTTY);
        };
        let transport = Transport::Seccomp(listener, call);
        Ok(dispatcher.dispatch(&Request {
            transport,
            files,
            device,
            caller: call.caller,
            ioctl: call.ioctl,
        }))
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
