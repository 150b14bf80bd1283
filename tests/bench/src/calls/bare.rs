//! The least that any seccomp proxy does: be notified, copy the request in and out, and reply. It
//! looks at no descriptor, judges nothing and calls no driver.

use std::io::{IoSlice, IoSliceMut};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use launch::seccomp::{self, Action, Rule};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::requests::{CONTROL, Control};

const SYNC_WAKE_UP: u64 = 1;

/// Traps this thread's controls, for a process that ends with it.
pub(super) fn start_loop() -> Result<()> {
    let rules = [Rule::new(libc::SYS_ioctl, Action::Notify).equal(1, CONTROL)];
    let listener = seccomp::install(&rules, Action::Allow)?.context("no listener came")?;
    launch::process::fork((), || {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
        // SAFETY: the argument is a value.
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        loop {
            answer(&listener)?;
        }
    })
    .map(drop)
}

fn answer(listener: &OwnedFd) -> Result<()> {
    let ask = |request, argument: *mut libc::c_void| {
        // SAFETY: each of the two requests is given its own struct.
        Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, argument) })
    };
    // SAFETY: it holds only numbers.
    let mut call: libc::seccomp_notif = unsafe { zeroed() };
    ask(libc::SECCOMP_IOCTL_NOTIF_RECV, (&raw mut call).cast())?;

    let caller = Pid::from_raw(call.pid.cast_signed());
    let (mut request, mut parameters) = ([0; size_of::<Control>()], [0; 8]);
    let theirs = [RemoteIoVec { base: call.data.args[2].try_into()?, len: request.len() }];
    process_vm_readv(caller, &mut [IoSliceMut::new(&mut request)], &theirs)?;
    let base = usize::from_ne_bytes(request[offset_of!(Control, parameters)..][..8].try_into()?);
    process_vm_readv(
        caller,
        &mut [IoSliceMut::new(&mut parameters)],
        &[RemoteIoVec { base, len: 8 }],
    )?;
    process_vm_writev(caller, &[IoSlice::new(&request)], &theirs)?;

    let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
    Ok(ask(libc::SECCOMP_IOCTL_NOTIF_SEND, (&raw mut reply).cast()).map(drop)?)
}
