//! The seccomp transport: every trapped ioctl, and the promotion of a CUSE fd to the real file.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, statx};
use topology::DeviceNumber;

use super::caller::errno;
use super::dispatch::{Dispatcher, Outcome, Transport};
use super::files::RealFiles;
use super::listener::{Listener, Notification};
use super::over_cuse::WHICH_OPEN;
use crate::cuse::Handle;
use crate::lease::{Device, Lease};

pub(super) fn serve(
    listener: &Listener,
    lease: &Lease,
    files: &RealFiles,
    dispatcher: &Dispatcher,
) -> Result<()> {
    let handle = |call: &Notification| {
        let file = call.caller.stat(call.fd)?;
        let promoted = files.opened(&file);
        let Some(device) = lease
            .devices
            .iter()
            .find(|device| is_device(&file, if promoted { device.real } else { device.node }))
        else {
            // Letting it run would be a way in: dup2 could put a real file there first.
            dispatcher.log_denial(
                format_args!("ioctl {:#x}", call.ioctl.number),
                "the file is not one of this lease's devices",
            );
            return Err(Errno::ENOTTY);
        };
        let outcome = dispatcher.dispatch(Transport::Seccomp, device, call.caller, call.ioctl);
        if matches!(outcome, Outcome::Continue) && !promoted {
            promote(listener, call, device, files)?;
        }
        Ok(outcome)
    };
    // An answer reaches only a thread that still waits, so a reused thread id gains nothing.
    while let Some(call) = listener.receive().context("cannot receive a trapped call")? {
        listener
            .answer(&call, handle(&call).unwrap_or_else(Outcome::Fail))
            .context("cannot answer a trapped call")?;
    }
    Ok(())
}

fn is_device(file: &Statx, number: DeviceNumber) -> bool {
    FileType::from_raw_mode(file.stx_mode.into()).is_char_device()
        && (file.stx_rdev_major, file.stx_rdev_minor) == (number.major, number.minor)
}

/// Puts the real file in the place of a CUSE fd. Its duplicates follow at their own first ioctl.
fn promote(
    listener: &Listener,
    call: &Notification,
    device: &Device,
    files: &RealFiles,
) -> Result<(), Errno> {
    let flags = call.caller.flags(call.fd)?;
    let handle = which_open(call, device)?;
    if !listener.is_pending(call) {
        return Err(Errno::ESRCH);
    }
    let real = files.get(handle).ok_or(Errno::EBADF)?;
    fcntl(&real, FcntlArg::F_SETFL(flags))?;
    listener.replace_fd(call, real.as_fd(), flags.contains(OFlag::O_CLOEXEC))
}

/// Asks our own node which of its opens the caller's fd is.
///
/// The asking thread gets a descriptor table of its own. In the shared one it would keep
/// `/dev/cuse` open while it waits, and so a worker killed at that moment could never exit.
#[allow(unsafe_code)]
fn which_open(call: &Notification, device: &Device) -> Result<Handle, Errno> {
    let ask = || {
        // SAFETY: this closes only the thread's new copies, and the thread uses none of them.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
        })?;
        let file = call.caller.duplicate(call.fd)?;
        // Another thread of the caller may have put something else there by now.
        let found =
            statx(&file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
                .map_err(errno)?;
        if !is_device(&found, device.node) {
            return Err(Errno::EBADF);
        }
        // SAFETY: the file is our own node, and this request has no argument.
        let handle = Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), WHICH_OPEN.into(), 0) })?;
        Ok(Handle(handle.cast_unsigned().into()))
    };
    thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, ask)
            .or(Err(Errno::EAGAIN))?
            .join()
            .unwrap_or(Err(Errno::EIO))
    })
}
