//! The real device files behind a lease's CUSE nodes.
//!
//! The worker opens them through nodes of its own, in a filesystem that is mounted nowhere. It
//! then knows its files by that filesystem, with no reference that would outlive the caller's
//! close; and a caller's `fchmod` on one cannot touch the host's node.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat, makedev};
use rustix::fs::{FileType, Statx};
use topology::DeviceNumber;

use super::lock;
use crate::container::make_node;
use crate::cuse::Handle;
use crate::lease::{Device, Driver, Lease};

pub(super) struct RealFiles<'a> {
    devices: &'a [Device],
    nodes: Detached,
    filesystem: u64,
    /// The real file for each open of a CUSE node, with the node, until that is released.
    open: Mutex<HashMap<Handle, (DeviceNumber, Arc<OwnedFd>)>>,
    /// A handle must fit an ioctl's return value.
    next: AtomicI32,
}

/// One of the lease's devices, as a caller has it.
pub(super) struct Found<'a> {
    pub(super) device: &'a Device,
    /// Whether it is the real file, and not the CUSE node.
    pub(super) is_promoted: bool,
}

/// The path at which a caller's `/proc/self/fd` will show the file.
fn path(device: &Device) -> String {
    format!("dev/{}", device.path)
}

impl<'a> RealFiles<'a> {
    pub(super) fn new(lease: &'a Lease) -> Result<Self> {
        let nodes = Detached::tmpfs()?;
        for device in &lease.devices {
            make_node(&nodes, &path(device), device.real)?;
        }
        let files = Self {
            devices: &lease.devices,
            filesystem: fstat(&nodes)?.st_dev,
            nodes,
            open: Mutex::default(),
            next: AtomicI32::new(0),
        };
        for device in &lease.devices {
            files
                .open_real(device, OFlag::O_RDWR)
                .with_context(|| format!("cannot open the real /dev/{}", device.path))?;
        }
        Ok(files)
    }

    fn open_real(&self, device: &Device, flags: OFlag) -> Result<OwnedFd, Errno> {
        openat(
            &self.nodes,
            path(device).as_str(),
            flags & OFlag::O_ACCMODE | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
    }

    pub(super) fn open(&self, device: &Device, flags: OFlag) -> Result<Handle, Errno> {
        let file = Arc::new(self.open_real(device, flags)?);
        let mut table = lock(&self.open);
        loop {
            let handle = Handle(
                (self.next.fetch_add(1, Ordering::Relaxed) & i32::MAX).cast_unsigned().into(),
            );
            if let std::collections::hash_map::Entry::Vacant(free) = table.entry(handle) {
                free.insert((device.node, file));
                return Ok(handle);
            }
        }
    }

    pub(super) fn get(&self, handle: Handle, device: &Device) -> Option<Arc<OwnedFd>> {
        lock(&self.open)
            .get(&handle)
            .filter(|open| open.0 == device.node)
            .map(|open| open.1.clone())
    }

    pub(super) fn all_of(&self, driver: Driver) -> Vec<Arc<OwnedFd>> {
        let is_of_driver =
            |node| self.devices.iter().any(|one| one.node == node && one.driver == driver);
        lock(&self.open)
            .values()
            .filter(|open| is_of_driver(open.0))
            .map(|open| open.1.clone())
            .collect()
    }

    pub(super) fn release(&self, handle: Handle) {
        // Closing may take long, so it happens after the lock is given up.
        let _file = lock(&self.open).remove(&handle);
    }

    /// A real file counts only if this worker opened it.
    pub(super) fn identify(&self, file: &Statx) -> Option<Found<'a>> {
        let is_promoted =
            makedev(file.stx_dev_major.into(), file.stx_dev_minor.into()) == self.filesystem;
        let number = DeviceNumber { major: file.stx_rdev_major, minor: file.stx_rdev_minor };
        let is_it =
            |device: &&Device| number == if is_promoted { device.real } else { device.node };
        let device = self.devices.iter().find(is_it)?;
        FileType::from_raw_mode(file.stx_mode.into())
            .is_char_device()
            .then_some(Found { device, is_promoted })
    }
}
