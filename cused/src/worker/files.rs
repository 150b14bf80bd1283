//! The real device files behind a lease's CUSE nodes.
//!
//! The worker opens them through nodes of its own, in filesystems that are mounted nowhere. It
//! then knows its files by those filesystems, with no reference that would outlive the caller's
//! close; and a caller's `fchmod` on one cannot touch the host's node.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat, makedev};
use rustix::fs::{FileType, Statx};
use topology::DeviceNumber;

use super::caller::Caller;
use super::lock;
use super::porter::Porter;
use crate::container::make_node;
use crate::cuse::Handle;
use crate::lease::{Device, Driver, Lease};

/// Of those that are not promoted, for which the worker holds the real file.
pub(super) const MAX_OPENS: usize = 4096;

pub(super) struct RealFiles<'a> {
    devices: &'a [Device],
    nodes: Detached,
    filesystem: u64,
    porter: Option<Porter>,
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
    /// With the porter's process, if there is a NIC.
    pub(super) fn new(lease: &'a Lease) -> Result<(Self, Option<Child>)> {
        let (nodes, mut nics) = (Detached::tmpfs()?, Vec::new());
        for device in &lease.devices {
            match &device.nic {
                Some(nic) => nics.push((path(device), nic)),
                None => make_node(&nodes, &path(device), device.real)?,
            }
        }
        let porter = (!nics.is_empty()).then(|| Porter::start(&nics)).transpose()?;
        let (porter, child) = porter.unzip();
        let files = Self {
            devices: &lease.devices,
            filesystem: fstat(&nodes)?.st_dev,
            nodes,
            porter,
            open: Mutex::default(),
            next: AtomicI32::new(0),
        };
        for device in &lease.devices {
            files
                .open_real(device, None, OFlag::O_RDWR)
                .with_context(|| format!("cannot open the real /dev/{}", device.path))?;
        }
        Ok((files, child))
    }

    /// The porter, and its index for a device that is a NIC.
    fn porter_of(&self, device: &Device) -> Option<(&Porter, usize)> {
        let mut nics = self.devices.iter().filter(|one| one.nic.is_some());
        self.porter.as_ref().zip(nics.position(|one| one.node == device.node))
    }

    /// A NIC is opened from the caller's network namespace.
    pub(super) fn open_real(
        &self,
        device: &Device,
        caller: Option<Caller>,
        flags: OFlag,
    ) -> Result<OwnedFd, Errno> {
        let flags = flags & OFlag::O_ACCMODE | OFlag::O_CLOEXEC;
        match self.porter_of(device) {
            Some((porter, nic)) => porter.open(nic, caller, flags),
            None => openat(&self.nodes, path(device).as_str(), flags, Mode::empty()),
        }
    }

    pub(super) fn open(
        &self,
        device: &Device,
        caller: Caller,
        flags: OFlag,
    ) -> Result<Handle, Errno> {
        let file = Arc::new(self.open_real(device, Some(caller), flags)?);
        let mut table = lock(&self.open);
        if table.len() >= MAX_OPENS {
            return Err(Errno::ENFILE);
        }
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
        let filesystem = makedev(file.stx_dev_major.into(), file.stx_dev_minor.into());
        let number = DeviceNumber { major: file.stx_rdev_major, minor: file.stx_rdev_minor };
        let is_real = |device: &&Device| match self.porter_of(device) {
            Some((porter, nic)) => porter.filesystems.get(nic) == Some(&filesystem),
            None => filesystem == self.filesystem && number == device.real,
        };
        let real = self.devices.iter().find(is_real);
        let is_promoted = real.is_some();
        let device = real.or_else(|| self.devices.iter().find(|device| device.node == number))?;
        FileType::from_raw_mode(file.stx_mode.into())
            .is_char_device()
            .then_some(Found { device, is_promoted })
    }
}
