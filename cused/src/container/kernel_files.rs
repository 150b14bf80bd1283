//! The kernel's own filesystems, through which root needs no capability to do harm.

use std::fs;
use std::path::Path;

use anyhow::Result;
use launch::mounts::{Detached, MountAttrFlags};
use rustix::mount::{UnmountFlags, unmount};

use super::mountinfo;
use crate::lease::Lease;
use crate::nvidia;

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

/// Unmounts those that the host has elsewhere, such as in a chroot.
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

/// NVIDIA's driver lists every GPU in `/proc`.
pub(super) fn hide_other_gpus(lease: &Lease) -> Result<()> {
    let list = Path::new(nvidia::PROC).join("gpus");
    if !list.exists() {
        return Ok(());
    }
    let mut own = Vec::new();
    for (bus_id, gpu) in
        lease.gpus.iter().flat_map(|gpus| gpus.bus_ids.iter().zip(gpus.filter.gpus()))
    {
        let path = list.join(bus_id.to_string());
        own.extend(Detached::copy_if_present(&path)?.map(|mount| (mount, path, gpu)));
    }
    Detached::tmpfs()?.attach(&list)?;
    for (mount, path, gpu) in own {
        mount.attach_new(&path)?;
        if gpu.seen_minor != gpu.minor {
            show_minor(&path.join("information"), &list.join(".new"), gpu.seen_minor)?;
        }
    }
    // Root could otherwise suspend the driver, or change its settings, through files here.
    Detached::copy_of(nvidia::PROC)?.read_only()?.attach(nvidia::PROC)
}

/// Covers a GPU's `information` with a copy that names another minor.
fn show_minor(information: &Path, scratch: &Path, minor: u32) -> Result<()> {
    let amend = |line: &str| match line.starts_with("Device Minor:") {
        true => format!("Device Minor: \t {minor}\n"),
        false => format!("{line}\n"),
    };
    fs::write(scratch, fs::read_to_string(information)?.lines().map(amend).collect::<String>())?;
    fs::set_permissions(scratch, fs::metadata(information)?.permissions())?;
    Detached::copy_of(scratch)?.attach(information)?;
    Ok(fs::remove_file(scratch)?)
}
