//! The real device files behind a lease's CUSE nodes.
//!
//! The worker opens them through nodes of its own, in filesystems that are mounted nowhere. It
//! then knows its files by those filesystems, with no reference that would outlive the caller's
//! close; and a caller's `fchmod` on one cannot touch the host's node.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{Mode, fstat, makedev};
use rustix::fs::{FileType, Statx};
use service::lock;
use topology::DeviceNumber;

use super::caller::Caller;
use super::cuse::wire::Handle;
use crate::lease::Device;
use crate::sys::nodes::make_node;

/// The most opens that are not promoted, for each of which the worker holds the real file.
pub(super) const MAX_OPENS: usize = 4096;

/// An ioctl of our own nodes. It returns the handle of the open that it is made on, which the
/// kernel offers no other way to learn. A container that makes it learns nothing of use.
pub(crate) const WHICH_OPEN: u32 = u32::from_be_bytes(*b"\0\0g1");

/// Another, which the preload makes. It returns what the device's opener can tell of the device.
pub(super) const DESCRIBE: u32 = 0x6701;

/// Who opens a device's real file.
pub(crate) enum Opening {
    /// The worker, when the container opens the CUSE node.
    Worker,
    /// Another process, which has rights that the worker has given up.
    Helper(Box<dyn Opener>),
    /// The container itself, through the real node. That is for a driver that ties a file to the
    /// address space that has opened it.
    #[cfg_attr(not(test), allow(dead_code, reason = "neither built-in driver does"))]
    Caller,
}

/// Opens one device for the worker.
pub(crate) trait Opener: Send + Sync {
    /// Without a caller, the open is a test of the device.
    fn open(&self, caller: Option<Caller>, flags: OFlag) -> Result<OwnedFd, Errno>;

    /// What the preload is told of the device.
    fn describe(&self, caller: Caller) -> Result<i32, Errno>;

    /// Whether this is the `st_dev` of files that `open` has given. No other file may have it.
    fn has_filesystem(&self, filesystem: u64) -> bool;
}

pub(crate) struct RealFiles<'a> {
    devices: &'a [Device],
    /// One for each device.
    openings: Vec<Opening>,
    /// The nodes of the devices that the worker opens, if any, and their filesystem's `st_dev`.
    nodes: Option<(Detached, u64)>,
    is_in_nodes: bool,
    /// The real file for each open of a CUSE node, with its device's index, until that is released.
    open: Mutex<HashMap<Handle, (usize, Arc<OwnedFd>)>>,
    /// A handle must fit an ioctl's return value.
    next: AtomicI32,
}

/// One of the lease's devices, as a caller has it.
pub(super) struct Found<'a> {
    pub(super) device: &'a Device,
    /// Whether the caller has the real file, and not the CUSE node.
    pub(super) is_promoted: bool,
}

/// The path at which a caller's `/proc/self/fd` will show a real file, for one below `/dev`.
pub(crate) fn path_in_proc(path: &str) -> String {
    format!("dev/{path}")
}

fn make_nodes(devices: &[&Device]) -> Result<Option<(Detached, u64)>> {
    if devices.is_empty() {
        return Ok(None);
    }
    let root = Detached::shared_tmpfs()?;
    devices.iter().try_for_each(|it| make_node(&root, &path_in_proc(&it.path), it.real))?;
    let filesystem = fstat(&root)?.st_dev;
    Ok(Some((root, filesystem)))
}

impl<'a> RealFiles<'a> {
    /// Fails unless each device can be opened.
    pub(crate) fn new(devices: &'a [Device], openings: Vec<Opening>) -> Result<Self> {
        let own = devices.iter().filter(|it| matches!(openings[it.index], Opening::Worker));
        let nodes = make_nodes(&Vec::from_iter(own))?;
        let files = Self {
            devices,
            openings,
            nodes,
            is_in_nodes: false,
            open: Mutex::default(),
            next: AtomicI32::new(0),
        };
        for device in
            devices.iter().filter(|it| !matches!(files.openings[it.index], Opening::Caller))
        {
            files
                .open_real(device, None, OFlag::O_RDWR)
                .with_context(|| format!("cannot open the real /dev/{}", device.path))?;
        }
        Ok(files)
    }

    /// Makes the nodes' filesystem the working directory, as a confined worker may open no file
    /// below any other directory's descriptor.
    pub(crate) fn change_to_nodes(&mut self) -> Result<()> {
        self.is_in_nodes = true;
        Ok(self.nodes.iter().try_for_each(|nodes| rustix::process::fchdir(&nodes.0))?)
    }

    pub(crate) fn open_real(
        &self,
        device: &Device,
        caller: Option<Caller>,
        flags: OFlag,
    ) -> Result<OwnedFd, Errno> {
        let flags = flags & OFlag::O_ACCMODE | OFlag::O_CLOEXEC;
        let nodes = self.nodes.as_ref().filter(|_| !self.is_in_nodes);
        let dir = nodes.map_or(AT_FDCWD, |nodes| nodes.0.as_fd());
        match &self.openings[device.index] {
            Opening::Worker => openat(dir, &*path_in_proc(&device.path), flags, Mode::empty()),
            Opening::Helper(opener) => opener.open(caller, flags),
            Opening::Caller => Err(Errno::ENXIO),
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
                free.insert((device.index, file));
                return Ok(handle);
            }
        }
    }

    pub(super) fn describe(&self, device: &Device, caller: Caller) -> Result<i32, Errno> {
        match &self.openings[device.index] {
            Opening::Helper(opener) => opener.describe(caller),
            Opening::Worker | Opening::Caller => Err(Errno::ENOTTY),
        }
    }

    pub(super) fn get(&self, handle: Handle, device: &Device) -> Option<Arc<OwnedFd>> {
        lock(&self.open)
            .get(&handle)
            .filter(|open| open.0 == device.index)
            .map(|open| open.1.clone())
    }

    pub(super) fn all_of(&self, device: usize) -> Vec<Arc<OwnedFd>> {
        lock(&self.open)
            .values()
            .filter(|open| open.0 == device)
            .map(|open| open.1.clone())
            .collect()
    }

    pub(super) fn release(&self, handle: Handle) {
        // Closing may take long, so it happens after the lock is given up.
        let _file = lock(&self.open).remove(&handle);
    }

    /// A real file counts only if it was opened for this worker, or if callers open the device.
    pub(super) fn identify(&self, file: &Statx) -> Option<Found<'a>> {
        let filesystem = makedev(file.stx_dev_major.into(), file.stx_dev_minor.into());
        let number = DeviceNumber { major: file.stx_rdev_major, minor: file.stx_rdev_minor };
        let is_real = |device: &&Device| match &self.openings[device.index] {
            Opening::Worker => {
                self.nodes.as_ref().is_some_and(|nodes| nodes.1 == filesystem)
                    && number == device.real
            }
            Opening::Helper(opener) => opener.has_filesystem(filesystem),
            Opening::Caller => number == device.real,
        };
        let real = self.devices.iter().find(is_real);
        let is_promoted = real.is_some();
        let device = real.or_else(|| self.devices.iter().find(|device| device.node == number))?;
        FileType::from_raw_mode(file.stx_mode.into())
            .is_char_device()
            .then_some(Found { device, is_promoted })
    }
}
