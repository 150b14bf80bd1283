//! The real device files behind a lease's CUSE nodes.
//!
//! The worker opens them through nodes of its own, in a filesystem that is mounted nowhere. It
//! then knows its files by that filesystem, with no reference that would outlive the caller's
//! close; and a caller's `fchmod` on one cannot touch the host's node.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat, makedev};
use rustix::fs::Statx;

use crate::container::make_node;
use crate::cuse::Handle;
use crate::lease::{Device, Lease};

pub(super) struct RealFiles {
    nodes: Detached,
    filesystem: u64,
    /// The real file for each open of a CUSE node, until that is released.
    open: Mutex<HashMap<Handle, Arc<OwnedFd>>>,
    /// A handle must fit an ioctl's return value.
    next: AtomicI32,
}

/// The path at which a caller's `/proc/self/fd` will show the file.
fn path(device: &Device) -> String {
    format!("dev/{}", device.path)
}

impl RealFiles {
    pub(super) fn new(lease: &Lease) -> Result<Self> {
        let nodes = Detached::tmpfs()?;
        for device in &lease.devices {
            make_node(&nodes, &path(device), device.real)?;
        }
        let files = Self {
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

    fn table(&self) -> MutexGuard<'_, HashMap<Handle, Arc<OwnedFd>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open(&self, device: &Device, flags: OFlag) -> Result<Handle, Errno> {
        let file = Arc::new(self.open_real(device, flags)?);
        let mut table = self.table();
        loop {
            let handle = Handle(
                (self.next.fetch_add(1, Ordering::Relaxed) & i32::MAX).cast_unsigned().into(),
            );
            if let std::collections::hash_map::Entry::Vacant(free) = table.entry(handle) {
                free.insert(file);
                return Ok(handle);
            }
        }
    }

    pub(super) fn get(&self, handle: Handle) -> Option<Arc<OwnedFd>> {
        self.table().get(&handle).cloned()
    }

    pub(super) fn release(&self, handle: Handle) {
        // Closing may take long, so it happens after the lock is given up.
        let _file = self.table().remove(&handle);
    }

    /// Whether this worker opened a file.
    pub(super) fn opened(&self, file: &Statx) -> bool {
        makedev(file.stx_dev_major.into(), file.stx_dev_minor.into()) == self.filesystem
    }
}
