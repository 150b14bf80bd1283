//! The thread that made a request, while it waits for the answer.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::{OwnedFd, RawFd};

use capabilities::Memory;
use launch::procfs::Task;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Linux 6.9.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());

pub(super) fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

pub(crate) fn has_thread_pidfds() -> bool {
    Caller(Task(std::process::id().cast_signed())).thread_pidfd().is_ok()
}

/// What a file is. This asks no filesystem's daemon.
pub(super) fn stat_at(dir: impl std::os::fd::AsFd, path: &str) -> Result<Statx, Errno> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(dir, path, flags, StatxFlags::TYPE).or(Err(Errno::EBADF))
}

fn pidfd(task: Task, flags: PidfdFlags) -> Result<OwnedFd, Errno> {
    pidfd_open(rustix::process::Pid::from_raw(task.0).ok_or(Errno::ESRCH)?, flags).map_err(errno)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Caller(pub(super) Task);

impl Memory for Caller {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Ok(base) = address.try_into() else { return false };
        let (thread, len) = (Pid::from_raw(self.0.0), into.len());
        process_vm_readv(thread, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }])
            == Ok(len)
    }
}

impl Caller {
    pub(super) fn id(self) -> i32 {
        self.0.0
    }

    /// Its address space, for writing. Unlike an id, this file never comes to mean another.
    pub(super) fn memory(self) -> Result<File, Errno> {
        let file = File::options().write(true).open(self.0.path("mem"));
        file.map_err(|error| Errno::try_from(error).unwrap_or(Errno::ESRCH))
    }

    pub(super) fn exists(self) -> bool {
        fs::exists(self.0.path("")).unwrap_or(true)
    }

    /// What one of its descriptors is. This takes no reference to the file.
    pub(super) fn stat(self, fd: RawFd) -> Result<Statx, Errno> {
        stat_at(CWD, &format!("/proc/{}/fd/{fd}", self.id()))
    }

    /// A descriptor's status flags, with O_CLOEXEC.
    pub(super) fn flags(self, fd: RawFd) -> Result<OFlag, Errno> {
        let digits = self.0.field(&format!("fdinfo/{fd}"), "flags").ok_or(Errno::EBADF)?;
        i32::from_str_radix(&digits, 8).map(OFlag::from_bits_retain).or(Err(Errno::EBADF))
    }

    pub(super) fn thread_pidfd(self) -> Result<OwnedFd, Errno> {
        pidfd(self.0, PIDFD_THREAD)
    }

    /// A duplicate of one of its descriptors.
    pub(super) fn duplicate(self, fd: RawFd) -> Result<OwnedFd, Errno> {
        let pidfd = match self.thread_pidfd() {
            // An older kernel offers only the first thread's descriptors, which others usually share.
            Err(Errno::EINVAL) => pidfd(self.0.leader().ok_or(Errno::ESRCH)?, PidfdFlags::empty()),
            result => result,
        };
        pidfd_getfd(pidfd?, fd, PidfdGetfdFlags::empty()).map_err(errno)
    }
}
