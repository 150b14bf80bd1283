//! mseal(2), of Linux 6.10.

use nix::errno::Errno;

/// Fails if the kernel lacks the call, or a seccomp filter refuses it.
pub(crate) fn probe() -> Result<(), Errno> {
    // SAFETY: an empty range seals nothing.
    Errno::result(unsafe { libc::syscall(libc::SYS_mseal, 0_usize, 0_usize, 0_usize) }).map(drop)
}
