//! File descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use rustix::fs::{AtFlags, Statx, StatxFlags};

/// rustix's error as nix's.
pub(crate) fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

/// A file's type and numbers. The call asks no FUSE daemon, and so cannot hang.
pub(crate) fn stat_at(dir: impl AsFd, path: &str) -> Result<Statx, Errno> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(dir, path, flags, StatxFlags::TYPE).or(Err(Errno::EBADF))
}

/// Takes a descriptor that a driver has just added to this process, and has named in its answer.
pub(crate) fn own_from_driver(fd: RawFd) -> OwnedFd {
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

/// Gives this thread a descriptor table of its own, with only the standard streams. The thread
/// must use none of the process's other descriptors afterwards.
pub(crate) fn unshare_empty_table() -> Result<(), Errno> {
    // SAFETY: the call closes only the thread's new copies.
    let result =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    Errno::result(result).map(drop)
}

/// Closes all that a forked child has inherited, but for `kept` and the standard streams.
pub(crate) fn close_inherited(kept: BorrowedFd<'_>) {
    let kept = kept.as_raw_fd().cast_unsigned();
    for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)] {
        // SAFETY: the descriptors' owners are in frames to which a forked child never returns.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}
