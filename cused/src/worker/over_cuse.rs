//! The CUSE transport: opens, closes, and the ioctls of a container that lacks the profile.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::caller::Caller;
use super::dispatch::{Dispatcher, Outcome, Transport};
use super::files::RealFiles;
use crate::cuse::{Channel, Operation, Reply};
use crate::lease::Device;

/// Returns the handle of the open that it is made on, which the kernel offers no other way to
/// learn. A container that makes it learns nothing of use.
pub(super) const WHICH_OPEN: u32 = u32::from_be_bytes(*b"\0\0g1");

pub(super) fn serve(
    channel: &Channel,
    device: &Device,
    files: &RealFiles,
    dispatcher: &Dispatcher,
) -> Result<()> {
    loop {
        let request = channel.receive().context("cannot read from /dev/cuse")?;
        let reply = match request.operation {
            Operation::Open { flags } => {
                files.open(device, OFlag::from_bits_retain(flags)).map(Reply::Opened)
            }
            Operation::Release(handle) => {
                files.release(handle);
                Ok(Reply::Done)
            }
            Operation::Ioctl(handle, ioctl) if ioctl.number == WHICH_OPEN => {
                handle.0.try_into().map(Reply::Returned).or(Err(Errno::EBADF))
            }
            Operation::Ioctl(_, ioctl) => {
                match dispatcher.dispatch(Transport::Cuse, device, Caller(request.thread), ioctl) {
                    Outcome::Fail(errno) => Err(errno),
                    Outcome::Continue => Err(Errno::EPERM),
                }
            }
            // As the real file answers anyone but its opener.
            Operation::Write => {
                dispatcher.log_denial(
                    format_args!("write() on /dev/{}", device.path),
                    "only ioctls can be filtered; use rdma-core 22 or later",
                );
                Err(Errno::EACCES)
            }
            Operation::Read => Err(Errno::EINVAL),
            Operation::Interrupt => continue,
            // For poll that means always ready, as a real uverbs file is.
            Operation::Init | Operation::Other => Err(Errno::ENOSYS),
        };
        channel.reply(&request, reply).context("cannot write to /dev/cuse")?;
    }
}
