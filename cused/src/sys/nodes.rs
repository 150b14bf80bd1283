//! Device nodes and their numbers.

use std::fs;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, FileType, Mode, chmodat, mkdirat, mknodat};
use topology::DeviceNumber;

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

/// The major that the kernel has given to a driver.
pub(crate) fn major_of(name: &str) -> Option<u32> {
    let devices = fs::read_to_string("/proc/devices").ok()?;
    devices.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' ')?.trim().parse().ok())
}
