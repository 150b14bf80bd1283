//! The CUSE transport: opens, closes, and the ioctls of a container that lacks the profile.

use anyhow::Context;
use launch::procfs::Task;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::caller::Caller;
use super::dispatch::Outcome;
use super::files::MAX_OPENS;
use super::request::{Request, Transport};
use super::{Shared, crew};
use crate::cuse::{self, Channel, Operation, Reply};
use crate::lease::{Device, Driver};

/// Returns the handle of the open that it is made on, which the kernel offers no other way to
/// learn. A container that makes it learns nothing of use.
pub(super) const WHICH_OPEN: u32 = u32::from_be_bytes(*b"\0\0g1");

pub(super) fn serve<'a>(channel: &'a Channel, device: &Device, shared: &Shared<'a>) {
    let Shared { files, dispatcher, polls, advice, .. } = shared;
    let is_verbs = device.driver == Driver::Verbs;
    let handle = |message: cuse::Request, is_last: bool| {
        match (advice, &message.operation) {
            (Some(advice), Operation::Open { .. }) => advice.note_open(),
            (Some(advice), Operation::Ioctl(_, ioctl)) if ioctl.number != WHICH_OPEN => {
                advice.give()
            }
            _ => {}
        }
        let caller = Caller(Task(message.thread.as_raw()));
        let reply = match message.operation {
            Operation::Open { flags } => {
                let opened = files.open(device, caller, OFlag::from_bits_retain(flags));
                if opened == Err(Errno::ENFILE) {
                    dispatcher.journal.log_denial(
                        format_args!("open() of /dev/{}", device.path),
                        format_args!("the lease has {MAX_OPENS} files open that are not promoted"),
                    );
                }
                opened.map(Reply::Opened)
            }
            Operation::Release(handle) => {
                polls.forget(handle);
                files.release(handle);
                Ok(Reply::Done)
            }
            Operation::Ioctl(handle, ioctl) if ioctl.number == WHICH_OPEN => {
                handle.0.try_into().map(Reply::Returned).or(Err(Errno::EBADF))
            }
            // The others may be waiting for an answer to WHICH_OPEN.
            Operation::Ioctl(..) if is_last && !is_verbs => Err(Errno::EAGAIN),
            Operation::Ioctl(handle, ioctl) => {
                let transport = Transport::Cuse(handle);
                match dispatcher.dispatch(&Request { transport, files, device, caller, ioctl }) {
                    Outcome::Fail(errno) => Err(errno),
                    Outcome::Return(value) => Ok(Reply::Returned(value)),
                    Outcome::Continue => Err(Errno::EPERM),
                }
            }
            Operation::Poll(handle, waiter) if !is_verbs => {
                let real = files.get(handle, device).ok_or(Errno::EBADF);
                real.and_then(|real| polls.ask(handle, real, channel, waiter)).map(Reply::Polled)
            }
            // As the real file answers anyone but its opener.
            Operation::Write if is_verbs => {
                dispatcher.journal.log_denial(
                    format_args!("write() on /dev/{}", device.path),
                    "only ioctls can be filtered; use rdma-core 22 or later",
                );
                Err(Errno::EACCES)
            }
            Operation::Read | Operation::Write => Err(Errno::EINVAL),
            Operation::Interrupt => return Ok(()),
            // For poll that means always ready, as a real uverbs file is.
            Operation::Init | Operation::Poll(..) | Operation::Other => Err(Errno::ENOSYS),
        };
        channel.reply(&message, reply).context("cannot write to /dev/cuse")
    };
    let receive = || channel.receive().map(Some).context("cannot read from /dev/cuse");
    crew::serve(shared.threads, receive, handle);
}
