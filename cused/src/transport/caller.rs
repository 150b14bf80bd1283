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
use rustix::fs::{Mode, OFlags, Statx};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::sys::empty_root::proc_with_links;
use crate::sys::fds::{errno, stat_at};

/// Linux 6.9.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());

pub(crate) fn has_thread_pidfds() -> bool {
    Caller(Task(std::process::id().cast_signed())).thread_pidfd().is_ok()
}

fn pidfd(task: Task, flags: PidfdFlags) -> Result<OwnedFd, Errno> {
    pidfd_open(rustix::process::Pid::from_raw(task.0).ok_or(Errno::ESRCH)?, flags).map_err(errno)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Caller(pub(crate) Task);

impl Memory for Caller {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Ok(base) = address.try_into() else { return false };
        let (thread, len) = (Pid::from_raw(self.0.0), into.len());
        process_vm_readv(thread, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }])
            == Ok(len)
    }
}

impl Caller {
    pub(crate) fn id(self) -> i32 {
        self.0.0
    }

    /// The caller's address space, for writing. Unlike an id, this file never comes to mean another.
    pub(crate) fn memory(self) -> Result<File, Errno> {
        let file = File::options().write(true).open(self.0.path("mem"));
        file.map_err(|error| Errno::try_from(error).unwrap_or(Errno::ESRCH))
    }

    pub(crate) fn exists(self) -> bool {
        fs::exists(self.0.path("")).unwrap_or(true)
    }

    /// What one of the caller's descriptors is. The call takes no reference to the file.
    pub(crate) fn stat(self, fd: RawFd) -> Result<Statx, Errno> {
        stat_at(proc_with_links()?, &format!("{}/fd/{fd}", self.id()))
    }

    /// Opens one of the caller's entries in `/proc`, and follows its links. The worker's filter
    /// allows only flags with which the file can be neither read nor written.
    pub(crate) fn follow(self, name: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (path, flags) = (format!("{}/{name}", self.id()), flags | OFlags::CLOEXEC);
        rustix::fs::openat(proc_with_links()?, path, flags, Mode::empty()).map_err(errno)
    }

    /// A descriptor's status flags, with O_CLOEXEC.
    pub(crate) fn flags(self, fd: RawFd) -> Result<OFlag, Errno> {
        let digits = self.0.field(&format!("fdinfo/{fd}"), "flags").ok_or(Errno::EBADF)?;
        i32::from_str_radix(&digits, 8).map(OFlag::from_bits_retain).or(Err(Errno::EBADF))
    }

    pub(crate) fn thread_pidfd(self) -> Result<OwnedFd, Errno> {
        pidfd(self.0, PIDFD_THREAD)
    }

    /// A duplicate of one of the caller's descriptors.
    pub(crate) fn duplicate(self, fd: RawFd) -> Result<OwnedFd, Errno> {
        let pidfd = match self.thread_pidfd() {
            // An older kernel offers only the first thread's descriptors, which others usually share.
            Err(Errno::EINVAL) => pidfd(self.0.leader().ok_or(Errno::ESRCH)?, PidfdFlags::empty()),
            result => result,
        };
        pidfd_getfd(pidfd?, fd, PidfdGetfdFlags::empty()).map_err(errno)
    }
}
