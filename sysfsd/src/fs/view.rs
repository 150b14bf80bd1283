//! Turns a machine into FUSE connections and their mounts.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow};
use fuser::{BackgroundSession, MountOption, Session};
use launch::mounts::{self, Detached, MountAttrFlags};
use nix::unistd::{getegid, geteuid};
use rustix::mount::{UnmountFlags, unmount};
use topology::{LiveSysfs, Machine, Tree};

use super::filesystem::Filesystem;
use super::readers;
use super::view_fs::ViewFs;

/// A machine's selected devices, ready to be served.
#[derive(Debug)]
pub struct View {
    tree: Arc<Tree>,
    live: Option<LiveSysfs>,
}

impl View {
    /// Renders the machine, and logs its warnings.
    pub fn new(machine: Machine) -> Self {
        for warning in machine.warnings {
            tracing::warn!("{warning}");
        }
        Self { tree: Arc::new(Tree::render(machine.snapshot)), live: machine.live }
    }

    /// The files that the view serves.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Makes the filesystems. Their two ends are for two processes: a process that waits on its
    /// own filesystem when it is killed can never exit.
    pub fn connect(self) -> Result<(Mounts, Server)> {
        let is_this_host = self.live.is_some();
        Server::connect(Filesystem::all(&self.tree, self.live, None), is_this_host, None)
    }

    /// Mounts through `fusermount3`, for a user who may not mount. That allows no sub-mounts, so
    /// a live view answers every open.
    pub fn mount_as_user(self, dir: &Path) -> Result<BackgroundSession> {
        open_fuse()?;
        let fs = ViewFs::new(self.tree, self.live, None);
        let mut config = fs.config();
        config.mount_options = vec![
            MountOption::FSName("sysfsd".to_owned()),
            MountOption::Subtype("sysfsd".to_owned()),
            MountOption::RO,
            MountOption::NoExec,
            MountOption::DefaultPermissions,
        ];
        Session::new(fs, dir, &config).and_then(Session::spawn).with_context(|| {
            format!("cannot mount on {}; without root this needs fusermount3 (package fuse3) and a directory of your own", dir.display())
        })
    }
}

pub(super) fn open_fuse() -> Result<File> {
    File::options().read(true).write(true).open("/dev/fuse").map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::PermissionDenied => "run `chmod 666 /dev/fuse` as root",
            _ => "run `modprobe fuse` as root",
        };
        anyhow!("cannot open /dev/fuse: {error}; {cure}, or start this container with `--device /dev/fuse`")
    })
}

/// A FUSE connection that nobody serves yet, and its mount.
pub(crate) fn new_connection(option: Option<&str>) -> Result<(File, Detached)> {
    let device = open_fuse()?;
    let fd = format!("fd={}", device.as_raw_fd());
    let (user, group) = (format!("user_id={}", geteuid()), format!("group_id={}", getegid()));
    let options = [
        "source=sysfsd",
        "subtype=sysfsd",
        "ro",
        "allow_other",
        "default_permissions",
        "rootmode=40000",
        &fd,
        &user,
        &group,
    ];
    let options = Vec::from_iter(options.into_iter().chain(option));
    let flags = MountAttrFlags::MOUNT_ATTR_RDONLY
        | MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok((device, Detached::new("fuse", &options, flags)?))
}

/// The serving end of a view's filesystems.
pub struct Server(Vec<(Filesystem, File)>);

impl Server {
    pub(crate) fn connect(
        filesystems: Vec<Filesystem>,
        is_this_host: bool,
        mount_option: Option<&str>,
    ) -> Result<(Mounts, Self)> {
        let (mut server, mut parts) = (Self(Vec::new()), Vec::new());
        for filesystem in filesystems {
            let paths = match &filesystem {
                Filesystem::Cached(_) => Vec::new(),
                Filesystem::Ports(_, paths) | Filesystem::Netdevs(_, paths) => paths.clone(),
            };
            let (device, mount) = new_connection(mount_option)?;
            server.0.push((filesystem, device));
            parts.push((mount, paths));
        }
        Ok((Mounts { cached: parts.remove(0).0, parts, is_this_host }, server))
    }

    /// Each filesystem's name and connection.
    pub(crate) fn devices(&self) -> io::Result<Vec<(&'static str, File)>> {
        self.0.iter().map(|(fs, device)| Ok((fs.name(), device.try_clone()?))).collect()
    }

    /// Starts the threads that serve it. They run until it is unmounted or the process exits.
    pub fn start(self) -> Result<Vec<BackgroundSession>> {
        let start = |(fs, device): (Filesystem, File)| fs.start(device);
        self.0.into_iter().map(start).collect::<Result<_, _>>().context("cannot start serving FUSE")
    }
}

/// The mounting end of a view's filesystems.
#[derive(Debug)]
pub struct Mounts {
    pub(crate) cached: Detached,
    /// The other filesystems, each with its directories that are bound over the cached one's.
    pub(crate) parts: Vec<(Detached, Vec<String>)>,
    pub(crate) is_this_host: bool,
}

impl Mounts {
    /// Whether the view is of the running kernel's sysfs.
    pub fn is_this_host(&self) -> bool {
        self.is_this_host
    }

    /// Mounts the view on `dir`. It takes several steps, so use a private mount namespace.
    pub fn attach(&self, dir: &Path) -> Result<()> {
        let mut bound = Vec::new();
        for (part, paths) in &self.parts {
            // Before Linux 6.15, only an attached mount can be bound from.
            part.attach(dir)?;
            for path in paths.iter().map(|path| dir.join(path)) {
                bound.push((Detached::copy_of(&path)?, path));
            }
            unmount(dir, UnmountFlags::DETACH)?;
        }
        self.cached.attach(dir)?;
        bound.iter().try_for_each(|(mount, path)| mount.attach(path))
    }

    /// Like [`attach`](Self::attach), but safe in any namespace: the view is put together aside, so
    /// that nobody sees a part of it.
    pub fn attach_at_once(&self, dir: &Path) -> Result<()> {
        let assemble = || {
            mounts::enter_private_namespace()?;
            self.attach(dir)?;
            Detached::copy_of(dir)
        };
        let whole = thread::scope(|scope| scope.spawn(assemble).join());
        whole.map_err(|_| anyhow!("mounting panicked"))??.attach(dir)
    }

    /// Has the kernel's own files for CPUs and memory show through, which name no GPU or NIC.
    pub(crate) fn keep_cpus_live(&mut self) -> Result<()> {
        let system = ["devices/system/cpu", "devices/system/node"].map(String::from);
        let paths = system.into_iter().filter(|path| Path::new("/sys").join(path).is_dir());
        self.parts.push((Detached::copy_of("/sys")?.private()?.read_only()?, paths.collect()));
        Ok(())
    }

    /// Makes the view `command`'s `/sys`, with `cgroups` as its `/sys/fs/cgroup`.
    pub fn cover_sys(&self, cgroups: Option<Detached>, command: &mut Command) -> Result<()> {
        self.attach(Path::new("/sys"))?;
        cgroups.map(|cgroups| cgroups.attach("/sys/fs/cgroup")).transpose()?;
        readers::set_environment(command, self.is_this_host);
        Ok(())
    }
}
