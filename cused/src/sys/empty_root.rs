//! A root directory that holds nothing but a procfs, for a process that looks at other processes.
//!
//! Landlock cannot do this job: a process under Landlock may not read the memory or take the
//! descriptors of one outside its domain.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use launch::mounts::{self, Detached};
use nix::errno::Errno;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};

use super::fds::errno;

/// The host's `/proc`, whose links can be followed even after [`enter`].
pub(crate) fn proc_with_links() -> Result<BorrowedFd<'static>, Errno> {
    static PROC: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(proc) = PROC.get() {
        return Ok(proc.as_fd());
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let proc = rustix::fs::open("/proc", flags, Mode::empty()).map_err(errno)?;
    Ok(PROC.get_or_init(|| proc).as_fd())
}

/// Moves this process, which must have one thread, to a new root in a mount namespace of its own.
///
/// The new `/proc` has only the processes' directories. Their links cannot be followed, as `root`,
/// `cwd` and `fd` would lead back to the host's files.
///
/// Gives false, and leaves the root as it is, where the kernel can replace no root: on a host that
/// runs from its initramfs, or in a chroot.
pub(crate) fn enter(may_write_proc: bool) -> Result<bool> {
    proc_with_links()?;
    let is_stuck = |error: &anyhow::Error| error.downcast_ref() == Some(&rustix::io::Errno::INVAL);
    match pivot(may_write_proc) {
        Err(error) if is_stuck(&error) => Ok(false),
        result => result.map(|()| true),
    }
}

fn pivot(may_write_proc: bool) -> Result<()> {
    mounts::enter_private_namespace()?;
    let root = Detached::tmpfs()?;
    // Any directory will do, as the mount is moved at once.
    root.attach("/dev")?;
    rustix::process::fchdir(&root)?;
    fs::create_dir("proc")?;
    let mut flags = MountFlags::NOSYMFOLLOW | MountFlags::NOSUID | MountFlags::NOEXEC;
    flags.set(MountFlags::RDONLY, !may_write_proc);
    mount("proc", "proc", "proc", flags, c"subset=pid").context("cannot mount /proc")?;
    mount_remount(".", MountFlags::RDONLY, "")?;
    rustix::process::pivot_root(".", ".").context("cannot change the root")?;
    Ok(unmount(".", UnmountFlags::DETACH)?)
}
