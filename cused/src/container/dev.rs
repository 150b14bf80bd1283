//! The command's `/dev`: a default container's, and the lease's nodes.

use std::fs;
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use anyhow::{Context, Result};
use launch::mounts::{Detached, MountAttrFlags};
use rustix::fs::{AtFlags, FileType, Mode, chmodat, major, minor, mkdirat, mknodat};
use topology::DeviceNumber;

use super::cgroup::Allowed;
use crate::lease::Lease;

const DEFAULT: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// These hold files, not devices, so they stay the host's.
const SHARED: [&str; 3] = ["/dev/shm", "/dev/hugepages", "/dev/log"];
const PTMX: Allowed = Allowed { major: 5, minor: Some(2) };
const PTYS: Allowed = Allowed { major: 136, minor: None };

fn nodes(lease: &Lease) -> impl Iterator<Item = (&str, DeviceNumber)> {
    DEFAULT
        .into_iter()
        .map(|(name, major, minor)| (name, DeviceNumber { major, minor }))
        .chain(lease.nodes())
}

/// The terminal that the command inherits, if any.
fn terminal() -> Option<(PathBuf, DeviceNumber)> {
    let (stdin, stdout, stderr) = (std::io::stdin(), std::io::stdout(), std::io::stderr());
    let fd = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]
        .into_iter()
        .find(IsTerminal::is_terminal)?;
    let path = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()?;
    let number = rustix::fs::fstat(fd).ok()?.st_rdev;
    (path.metadata().ok()?.rdev() == number)
        .then(|| (path, DeviceNumber { major: major(number), minor: minor(number) }))
}

/// The only devices that the command may open or make.
pub(super) fn allowed(lease: &Lease) -> Vec<Allowed> {
    let numbers = nodes(lease).map(|node| node.1).chain(terminal().map(|terminal| terminal.1));
    numbers
        .map(|DeviceNumber { major, minor }| Allowed { major, minor: Some(minor) })
        .chain([PTMX, PTYS])
        .collect()
}

/// Makes a character device that anyone may open, and the directories above it.
pub(crate) fn make_node(root: &impl AsFd, path: &str, number: DeviceNumber) -> Result<()> {
    let make = || {
        // Modes are set afterwards, which leaves the umask out of it.
        for (end, _) in path.match_indices('/') {
            let _ = mkdirat(root, &path[..end], Mode::empty());
            chmodat(root, &path[..end], Mode::from(0o755), AtFlags::empty())?;
        }
        mknodat(root, path, FileType::CharacterDevice, Mode::empty(), number.raw())?;
        chmodat(root, path, Mode::from(0o666), AtFlags::empty())
    };
    make().with_context(|| format!("cannot make the node {path} ({number})"))
}

pub(super) fn cover(lease: &Lease) -> Result<()> {
    let mut bound = Vec::new();
    for path in SHARED {
        bound.extend(Detached::copy_if_present(path)?.map(|mount| (mount, path)));
    }
    // The host's other terminals are hidden, and `ttyname` must still find this one.
    if let Some((path, _)) = terminal() {
        bound.push((Detached::copy_of(path)?, "/dev/console"));
    }

    let dev = Detached::tmpfs()?;
    let shown = lease.shown.iter().map(|(path, number)| (path.as_str(), *number));
    let nodes: Vec<_> = nodes(lease).chain(shown).collect();
    nodes.iter().try_for_each(|&(path, number)| make_node(&dev, path, number))?;
    dev.attach("/dev")?;
    // As root, NVIDIA's libraries remove a node that looks wrong to them, unless it is a mount point.
    for (path, _) in nodes.iter().filter(|node| node.0.starts_with("nvidia")) {
        let path = format!("/dev/{path}");
        Detached::copy_of(&path)?.attach(&path)?;
    }
    let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Detached::new("devpts", &["source=devpts", "ptmxmode=0666", "mode=0620"], flags)?
        .attach_new("/dev/pts")?;
    LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
    bound.into_iter().try_for_each(|(mount, path)| mount.attach_new(path))
}
