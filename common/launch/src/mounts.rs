//! Mounts as file descriptors: made or copied first, and put in place later.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, fstat,
    openat2, statx,
};
pub use rustix::mount::MountAttrFlags;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};
use rustix::thread::CapabilitySet;

/// A mount, with all below it, that is in no directory yet.
#[derive(Debug)]
pub struct Detached(OwnedFd);

impl Detached {
    /// Makes a filesystem. Each option is `key` or `key=value`.
    pub fn new(kind: &str, options: &[&str], flags: MountAttrFlags) -> Result<Self> {
        let make = || {
            let fs = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
            for option in options {
                match option.split_once('=') {
                    Some((key, value)) => mount::fsconfig_set_string(&fs, key, value)?,
                    None => mount::fsconfig_set_flag(&fs, *option)?,
                }
            }
            mount::fsconfig_create(&fs)?;
            mount::fsmount(&fs, FsMountFlags::FSMOUNT_CLOEXEC, flags)
        };
        make().map(Self).with_context(|| format!("cannot make a {kind} filesystem"))
    }

    /// An empty directory in memory.
    pub fn tmpfs() -> Result<Self> {
        Self::tmpfs_with(None)
    }

    /// The same for files that a container will see, or be handed open. SELinux checks each use.
    pub fn shared_tmpfs() -> Result<Self> {
        Self::tmpfs_with(crate::selinux::mount_option().as_deref())
    }

    fn tmpfs_with(option: Option<&str>) -> Result<Self> {
        let options = Vec::from_iter(["source=gpugate", "mode=755"].into_iter().chain(option));
        Self::new("tmpfs", &options, MountAttrFlags::MOUNT_ATTR_NOSUID)
    }

    /// Copies what is at `path` now, as `mount --rbind` would.
    pub fn copy_of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        mount::open_tree(CWD, path, flags)
            .map(Self)
            .with_context(|| format!("cannot bind {}", path.display()))
    }

    /// Like [`copy_of`](Self::copy_of), but gives `None` if there is nothing at `path`.
    pub fn copy_if_present(path: impl AsRef<Path>) -> Result<Option<Self>> {
        path.as_ref().exists().then(|| Self::copy_of(path)).transpose()
    }

    /// Mounts it on `path`.
    pub fn attach(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        mount::move_mount(&self.0, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .with_context(|| format!("cannot mount on {}", path.display()))
    }

    /// Mounts it on an open file or directory.
    pub fn attach_on(&self, place: impl AsFd) -> Result<()> {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(&self.0, "", place, "", flags)?)
    }

    /// Mounts it on `path` of a container, whose links cannot lead out of its `root`.
    pub fn attach_in(&self, root: impl AsFd, path: &Path, resolve: ResolveFlags) -> Result<()> {
        let resolve = resolve | ResolveFlags::IN_ROOT;
        let place = openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
        let attached = place.map_err(Into::into).and_then(|place| self.attach_on(place));
        attached.with_context(|| format!("cannot cover the container's {}", path.display()))
    }

    /// Makes a file or directory at `path`, and mounts it there.
    pub fn attach_new(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_dir = FileType::from_raw_mode(fstat(&self.0)?.st_mode).is_dir();
        let made = if is_dir { fs::create_dir(path) } else { File::create_new(path).map(drop) };
        made.with_context(|| format!("cannot make {}", path.display()))?;
        self.attach(path)
    }

    /// Makes the mount, and all below it, read-only.
    pub fn read_only(self) -> Result<Self> {
        self.change(libc::MOUNT_ATTR_RDONLY, 0).context("cannot make a mount read-only")
    }

    /// Has it, and all below it, share no later mount with its original.
    pub fn private(self) -> Result<Self> {
        self.change(0, libc::MS_PRIVATE).context("cannot make a mount private")
    }

    #[allow(unsafe_code)]
    fn change(self, attr_set: u64, propagation: u64) -> Result<Self> {
        use std::os::fd::AsRawFd;

        let change = libc::mount_attr { attr_set, attr_clr: 0, propagation, userns_fd: 0 };
        let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        // SAFETY: the path and `change` outlive the call, and the size is that of `change`.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                flags,
                &raw const change,
                size_of_val(&change),
            )
        };
        match Errno::result(result) {
            Err(Errno::ENOSYS) => {
                bail!("this kernel has no mount_setattr; use Linux 5.14 or later")
            }
            result => Ok(result.map(|_| self)?),
        }
    }
}

impl AsFd for Detached {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Detached {
    fn from(mount: OwnedFd) -> Self {
        Self(mount)
    }
}

impl From<Detached> for OwnedFd {
    fn from(mount: Detached) -> Self {
        mount.0
    }
}

/// Whether something is mounted on `dir`. It asks no daemon, as that may be dead.
pub fn is_mount_point(dir: &Path) -> bool {
    statx(CWD, dir, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Whether this process may mount as it is.
pub fn may_mount() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Gains the right to mount, within a user namespace if need be. The user's ids stay the same.
pub fn gain_right_to_mount() -> Result<()> {
    if may_mount() {
        return Ok(());
    }
    let (uid, gid) = (geteuid(), getegid());
    let enter = || -> Result<()> {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        Ok(fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?)
    };
    enter().context(
        "cannot make a user namespace; run this as root, or allow them \
         (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)",
    )
}

/// Moves this thread into a mount namespace that hears of the host's mounts and tells it of none.
pub fn enter_private_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .context("cannot keep mounts from reaching the host")
}

/// Covers `dir` with a tmpfs in which each of its entries, but for `except`, is bound again.
/// Entries can then be added without touching the host's.
pub fn shadow(dir: impl AsRef<Path>, except: &[&str]) -> Result<()> {
    let dir = dir.as_ref();
    let old = File::open(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    // The open directory still leads below the new mount.
    let old_path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&old));
    let entries = fs::read_dir(dir)?.collect::<Result<Vec<_>, _>>()?;
    Detached::tmpfs()?.attach(dir)?;
    for entry in
        entries.iter().filter(|entry| !except.iter().any(|&name| entry.file_name() == name))
    {
        let from = Path::new(&old_path).join(entry.file_name());
        if let Ok(target) = fs::read_link(&from) {
            symlink(target, entry.path())?;
        } else if let Some(copy) = Detached::copy_if_present(&from)? {
            copy.attach_new(entry.path())?;
        }
    }
    Ok(())
}
