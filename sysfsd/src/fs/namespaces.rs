//! The sysfs of a reader's network namespace, which alone has its netdevs and, in exclusive RDMA
//! mode, its ibdevs.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::thread;

use launch::mounts::{Detached, MountAttrFlags};
use nix::sched::{CloneFlags, setns};
use service::lock;
use topology::LiveSysfs;

/// Each namespace's sysfs, by the namespace's inode number. That number is its own only while the
/// file is held.
#[derive(Debug, Default)]
pub(crate) struct Namespaces(Mutex<HashMap<u64, (File, Arc<LiveSysfs>)>>);

impl Namespaces {
    pub(crate) fn sysfs_of(&self, thread: u32) -> Option<Arc<LiveSysfs>> {
        // Pid 0 is a reader that this pid namespace cannot see.
        let name = if thread == 0 { "self".to_owned() } else { thread.to_string() };
        let namespace = File::open(format!("/proc/{name}/ns/net")).ok()?;
        let key = namespace.metadata().ok()?.ino();
        if let Some((_, sysfs)) = lock(&self.0).get(&key) {
            return Some(sysfs.clone());
        }
        let mount = || {
            setns(&namespace, CloneFlags::CLONE_NEWNET).ok()?;
            Detached::new("sysfs", &[], MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
        };
        let mount = thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, mount).ok()?.join().ok()?
        })?;
        let sysfs = Arc::new(LiveSysfs::from(OwnedFd::from(mount)));
        lock(&self.0).insert(key, (namespace, sysfs.clone()));
        Some(sysfs)
    }

    /// Call it often: a namespace that is held does not hand its NICs back to the host.
    pub(crate) fn release(&self) {
        let _held = std::mem::take(&mut *lock(&self.0));
    }
}
