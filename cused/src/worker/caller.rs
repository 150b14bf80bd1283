//! The thread that made a request, while it waits for the answer.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::{OwnedFd, RawFd};

use capabilities::Memory;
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
    pidfd_open(rustix::process::getpid(), PIDFD_THREAD).is_ok()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Caller(pub(super) Pid);

impl Memory for Caller {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Ok(base) = address.try_into() else { return false };
        let len = into.len();
        process_vm_readv(self.0, &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }])
            == Ok(len)
    }
}

impl Caller {
    /// Its address space, for writing.
    pub(super) fn memory(self) -> Result<File, Errno> {
        let file = File::options().write(true).open(format!("/proc/{}/mem", self.0));
        file.map_err(|error| Errno::try_from(error).unwrap_or(Errno::ESRCH))
    }

    pub(super) fn exists(self) -> bool {
        fs::exists(format!("/proc/{}", self.0)).unwrap_or(true)
    }

    /// The first thread of its process.
    pub(super) fn process(self) -> Option<Self> {
        self.field("status", "Tgid:", 10).map(Pid::from_raw).map(Self)
    }

    pub(super) fn descriptors(self) -> impl Iterator<Item = RawFd> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.0)).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    }

    /// What one of its descriptors is. This takes no reference, and asks no filesystem's daemon.
    pub(super) fn stat(self, fd: RawFd) -> Result<Statx, Errno> {
        let path = format!("/proc/{}/fd/{fd}", self.0);
        rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
            .map_err(|_| Errno::EBADF)
    }

    /// A descriptor's status flags, with O_CLOEXEC.
    pub(super) fn flags(self, fd: RawFd) -> Result<OFlag, Errno> {
        self.field(&format!("fdinfo/{fd}"), "flags:", 8)
            .map(OFlag::from_bits_retain)
            .ok_or(Errno::EBADF)
    }

    /// A duplicate of one of its descriptors.
    pub(super) fn duplicate(self, fd: RawFd) -> Result<OwnedFd, Errno> {
        let open = |pid, flags| {
            pidfd_open(rustix::process::Pid::from_raw(pid).ok_or(Errno::ESRCH)?, flags)
                .map_err(errno)
        };
        let pidfd = match open(self.0.as_raw(), PIDFD_THREAD) {
            // An older kernel offers only the first thread's descriptors, which others usually share.
            Err(Errno::EINVAL) => {
                open(self.process().ok_or(Errno::ESRCH)?.0.as_raw(), PidfdFlags::empty())
            }
            result => result,
        };
        pidfd_getfd(pidfd?, fd, PidfdGetfdFlags::empty()).map_err(errno)
    }

    fn field(self, file: &str, name: &str, radix: u32) -> Option<i32> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.0)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        i32::from_str_radix(text.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix)
            .ok()
    }
}
