//! Gives a restored process what CRIU cannot: a listener, the seals on the preload's pages, and
//! its marker.
//!
//! CRIU restores the old filter without its listener, so that every trapped call fails. Of two
//! filters that both notify, the newer is heard.

use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};
use launch::procfs::Task;

/// Fails unless a job can be restored on this architecture, as `std::env::consts::ARCH` names it.
pub(crate) fn require_support(arch: &str) -> Result<()> {
    ensure!(arch == "x86_64", "a job can be restored only on x86-64 so far, and this is {arch}");
    Ok(())
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn reattach(_: Task, _: &[u8], _: impl Fn(&OwnedFd) -> Result<()>) -> Result<()> {
    require_support(std::env::consts::ARCH)
}

/// `code` is the second filter. The process must be stopped, as must all others that could reach
/// its memory or descriptors.
#[cfg(target_arch = "x86_64")]
pub(crate) fn reattach(
    process: Task,
    code: &[u8],
    listen: impl Fn(&OwnedFd) -> Result<()>,
) -> Result<()> {
    use std::ops::Range;

    use anyhow::Context;
    use nix::errno::Errno;
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

    use crate::lease::window;
    use crate::sys::tracee::Tracee;

    /// `struct sock_fprog`, which the instructions follow.
    const HEADER: u64 = 16;
    const ALL_THREADS: u64 =
        libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;

    let pidfd =
        pidfd_open(Pid::from_raw(process.0).context("it has no pid")?, PidfdFlags::empty())?;
    // Gives false if the other threads' filters are no longer one with this thread's.
    let install = |thread: Task, flags: u64| -> Result<bool> {
        let mut tracee = Tracee::seize(thread)?;
        let size = HEADER + code.len() as u64;
        let protection = (libc::PROT_READ | libc::PROT_WRITE).cast_unsigned().into();
        let kind = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS).cast_unsigned().into();
        let page = tracee.call(libc::SYS_mmap, &[0, size, protection, kind, u64::MAX, 0])??;
        tracee.write(
            page,
            &[&(code.len() as u64 / 8).to_ne_bytes()[..], &(page + HEADER).to_ne_bytes(), code]
                .concat(),
        )?;

        // The job lacks CAP_SYS_ADMIN, and the kernel asks for one or the other.
        tracee.call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS.cast_unsigned().into(), 1])??;
        let flags =
            flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let listener =
            tracee.call(libc::SYS_seccomp, &[libc::SECCOMP_SET_MODE_FILTER.into(), flags, page])?;
        tracee.call(libc::SYS_munmap, &[page, size])??;
        if listener != Err(Errno::ESRCH) {
            let listener = listener.context("seccomp")?;
            listen(&pidfd_getfd(&pidfd, listener.try_into()?, PidfdGetfdFlags::empty())?)?;
            tracee.call(libc::SYS_close, &[listener])??;
        }
        if thread == process {
            let pages = tracee.mappings(|name| name == "/memfd:gpugate");
            for &(start, end) in &pages {
                // Where the kernel cannot, the fence keeps them in place.
                let _ = tracee.call(libc::SYS_mseal, &[start, end - start])?;
            }
            // CRIU brings shared anonymous memory back as a nameless memfd, which marks nothing.
            let Range { start, end } = window::marker();
            if !pages.is_empty()
                && tracee.mappings(|name| name == "/memfd:").contains(&(start, end))
            {
                let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                tracee.call(
                    libc::SYS_mmap,
                    &[start, end - start, 0, kind.cast_unsigned().into(), u64::MAX],
                )??;
            }
        }
        tracee.release().map(|()| listener.is_ok())
    };
    if !install(process, ALL_THREADS)? {
        process.threads().try_for_each(|thread| install(thread, 0).map(drop))?;
    }
    Ok(())
}
