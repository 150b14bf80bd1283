//! The command's `/dev`: a default container's, and the lease's nodes.

use std::fs;
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use anyhow::Result;
use launch::mounts::{Detached, MountAttrFlags};
use rustix::fs::{major, minor};
use topology::DeviceNumber;

use crate::lease::ContainerSpec;
use crate::sys::device_rules::Allowed;
use crate::sys::nodes::make_node;

const DEFAULT: [(&str, u32, u32); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// These hold files, not devices, so they stay the host's.
const SHARED: [&str; 3] = ["/dev/shm", "/dev/hugepages", "/dev/log"];
const PTMX: Allowed = Allowed { major: 5, minor: Some(2) };
const PTYS: Allowed = Allowed { major: 136, minor: None };

fn default_nodes() -> impl Iterator<Item = (&'static str, DeviceNumber)> {
    DEFAULT.into_iter().map(|(name, major, minor)| (name, DeviceNumber { major, minor }))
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
pub(super) fn allowed(spec: &ContainerSpec) -> Vec<Allowed> {
    let own = spec.usable_nodes().map(|node| node.number);
    defaults_and(own.chain(terminal().map(|terminal| terminal.1)))
}

/// The device rules for the default nodes, pseudo-terminals and `more`.
pub(crate) fn defaults_and(more: impl Iterator<Item = DeviceNumber>) -> Vec<Allowed> {
    let numbers = default_nodes().map(|node| node.1).chain(more);
    numbers
        .map(|DeviceNumber { major, minor }| Allowed { major, minor: Some(minor) })
        .chain([PTMX, PTYS])
        .collect()
}

/// Covers `/dev` with one that has the default nodes and `nodes`, but no terminals yet.
pub(crate) fn replace<'a>(nodes: impl Iterator<Item = (&'a str, DeviceNumber)>) -> Result<()> {
    let mut bound = Vec::new();
    for path in SHARED {
        bound.extend(Detached::copy_if_present(path)?.map(|mount| (mount, path)));
    }
    let dev = Detached::tmpfs()?;
    default_nodes().try_for_each(|(path, number)| make_node(&dev, path, number))?;
    nodes.into_iter().try_for_each(|(path, number)| make_node(&dev, path, number))?;
    dev.attach("/dev")?;
    LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
    bound.into_iter().try_for_each(|(mount, path)| mount.attach_new(path))
}

pub(super) fn cover(spec: &ContainerSpec) -> Result<()> {
    // The host's other terminals are hidden, and `ttyname` must still find this one.
    let console = terminal().map(|(path, _)| Detached::copy_of(path)).transpose()?;
    replace(spec.nodes.iter().map(|node| (node.path.as_str(), node.number)))?;
    for node in spec.nodes.iter().filter(|node| node.is_mount_point) {
        let path = format!("/dev/{}", node.path);
        Detached::copy_of(&path)?.attach(&path)?;
    }
    let flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Detached::new("devpts", &["source=devpts", "ptmxmode=0666", "mode=0620"], flags)?
        .attach_new("/dev/pts")?;
    symlink("pts/ptmx", "/dev/ptmx")?;
    console.map_or(Ok(()), |console| console.attach_new("/dev/console"))
}
