//! The kernel's own filesystems, through which root needs no capability to do harm.

use std::path::Path;

use anyhow::Result;
use launch::mounts::{Detached, MountAttrFlags};
use rustix::mount::{UnmountFlags, unmount};

use crate::sys::mountinfo;

const READ_ONLY: [&str; 5] = ["bus", "fs", "irq", "sys", "sysrq-trigger"];
/// `bus/pci` would list every function; runtimes hide the rest too.
const HIDDEN: [&str; 10] = [
    "acpi",
    "asound",
    "bus/pci",
    "interrupts",
    "kcore",
    "keys",
    "latency_stats",
    "sched_debug",
    "scsi",
    "timer_list",
];

const KERNEL_FILESYSTEMS: [&str; 13] = [
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "proc",
    "securityfs",
    "sysfs",
    "tracefs",
];

/// Unmounts the kernel's filesystems that the host has elsewhere, such as in a chroot.
pub(super) fn unmount_strays() -> Result<()> {
    for mount in mountinfo::read()?.iter().rev() {
        let is_covered = ["/dev", "/proc", "/sys"].iter().any(|dir| mount.point.starts_with(dir));
        if !is_covered && KERNEL_FILESYSTEMS.contains(&mount.kind.as_str()) {
            // This fails only for one that another mount hides already.
            let _ = unmount(&mount.point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        }
    }
    Ok(())
}

/// Mounts the pid namespace's own `/proc`.
pub(super) fn cover_proc() -> Result<()> {
    let proc = Path::new("/proc");
    let flags = MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Detached::new("proc", &["source=proc"], flags)?.attach(proc)?;
    for path in READ_ONLY.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        Detached::copy_of(path)?.read_only()?.attach(path)?;
    }
    for path in HIDDEN.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        let empty =
            if path.is_dir() { Detached::tmpfs()? } else { Detached::copy_of("/dev/null")? };
        empty.read_only()?.attach(path)?;
    }
    Ok(())
}
