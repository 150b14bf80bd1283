//! The porter: a process that opens a lease's NICs for its worker.
//!
//! A NIC that registers again, or moves to a container's network namespace, may get another uverbs
//! node, and another NIC its old one. Following it takes capabilities that the worker gives up.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::sync::Mutex;

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sched::{CloneFlags, setns};
use nix::sys::stat::{Mode, fstat};
use rustix::fs::{AtFlags, statat, unlinkat};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use service::{lock, wire};
use topology::DeviceNumber;

use super::caller::Caller;
use crate::container::make_node;
use crate::lease::Nic;

const CAPABILITIES: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_PTRACE).union(CapabilitySet::MKNOD);

#[derive(Serialize, Deserialize)]
struct Open {
    /// Its index in the first message, which settles what may be opened.
    nic: usize,
    /// In whose network namespace, or 0 for the porter's own.
    thread: i32,
    flags: i32,
}

/// The worker's end. The porter ends when this is dropped.
pub(super) struct Porter {
    socket: Mutex<UnixStream>,
    /// For each NIC, the filesystem that its files are opened through.
    pub(super) filesystems: Vec<u64>,
}

impl Porter {
    /// Each NIC comes with the path that its files are to show.
    pub(super) fn start(nics: &[(String, &Nic)]) -> Result<(Self, Child)> {
        let (child, socket) = service::spawn_self("cused", "porter")?;
        wire::send(&socket, &nics, &[])?;
        let (filesystems, _) = wire::receive(&socket)?.context("the porter has ended")?;
        Ok((Self { socket: Mutex::new(socket), filesystems }, child))
    }

    pub(super) fn open(
        &self,
        nic: usize,
        caller: Option<Caller>,
        flags: OFlag,
    ) -> Result<OwnedFd, Errno> {
        let socket = lock(&self.socket);
        let request = Open { nic, thread: caller.map_or(0, Caller::id), flags: flags.bits() };
        let reply = wire::send(&socket, &request, &[]).and_then(|()| wire::receive(&socket));
        let ([errno], mut files): ([i32; 1], _) = reply.ok().flatten().ok_or(Errno::EIO)?;
        files.pop().ok_or(if errno == 0 { Errno::EMFILE } else { Errno::from_raw(errno) })
    }
}

/// The porter itself.
pub(crate) fn serve() -> Result<u8> {
    rustix::thread::set_name(c"cused-porter")?;
    service::confine(CAPABILITIES)?;
    let (socket, home) = (service::parent()?, File::open("/proc/self/ns/net")?);
    let (nics, _) = wire::receive::<Vec<(String, Nic)>>(&socket)?.context("no NICs came")?;
    let nodes = nics.iter().map(|_| Detached::tmpfs()).collect::<Result<Vec<_>>>()?;
    let filesystems = nodes.iter().map(|root| Ok(fstat(root)?.st_dev));
    wire::send(&socket, &filesystems.collect::<Result<Vec<_>>>()?, &[])?;

    // An error on the socket means that the worker was killed.
    while let Ok(Some((request, _))) = wire::receive::<Open>(&socket) {
        let ((path, nic), root) =
            nics.iter().zip(&nodes).nth(request.nic).context("no such NIC")?;
        let opened = in_namespace_of(request.thread, &home, || {
            open(nic, root, path, OFlag::from_bits_retain(request.flags))
        })?;
        let _ = match opened {
            Ok(file) => wire::send(&socket, &[0], &[file.as_fd()]),
            Err(errno) => wire::send(&socket, &[errno as i32], &[]),
        };
    }
    Ok(0)
}

/// In exclusive RDMA mode, the kernel opens a NIC only from the namespace that has it.
fn in_namespace_of(
    thread: i32,
    home: &File,
    open: impl FnOnce() -> nix::Result<OwnedFd>,
) -> Result<nix::Result<OwnedFd>> {
    if thread == 0 {
        return Ok(open());
    }
    let Ok(theirs) = File::open(format!("/proc/{thread}/ns/net")) else {
        return Ok(Err(Errno::EPERM));
    };
    if theirs.metadata()?.ino() == home.metadata()?.ino() {
        return Ok(open());
    }
    let opened = setns(&theirs, CloneFlags::CLONE_NEWNET).and_then(|()| open());
    setns(home, CloneFlags::CLONE_NEWNET).context("cannot return to the host's network")?;
    Ok(opened)
}

fn open(nic: &Nic, root: &Detached, path: &str, flags: OFlag) -> nix::Result<OwnedFd> {
    let found = locate(nic).ok_or(Errno::ENXIO)?;
    if !statat(root, path, AtFlags::empty()).is_ok_and(|node| node.st_rdev == found.0.raw()) {
        let _ = unlinkat(root, path, AtFlags::empty());
        make_node(root, path, found.0).or(Err(Errno::EIO))?;
    }
    let file = openat(root, path, flags & OFlag::O_ACCMODE | OFlag::O_CLOEXEC, Mode::empty())?;
    // Another NIC may have had the numbers in between.
    if locate(nic) == Some(found) { Ok(file) } else { Err(Errno::ENXIO) }
}

/// The numbers of its node now, and the inode of that one's directory, which no later node has.
fn locate(nic: &Nic) -> Option<(DeviceNumber, u64)> {
    let is_it = |dir: &Path| {
        let below_function = |id| {
            let function = format!("/{id}/");
            dir.canonicalize().is_ok_and(|dir| dir.to_string_lossy().contains(&function))
        };
        fs::read_to_string(dir.join("ibdev")).is_ok_and(|name| name.trim_end() == nic.ibdev)
            && nic.bus_id.is_none_or(below_function)
    };
    fs::read_dir("/sys/class/infiniband_verbs").ok()?.find_map(|entry| {
        let dir = entry.ok()?.path();
        let inode = dir.metadata().ok().filter(|_| is_it(&dir))?.ino();
        Some((DeviceNumber::parse(&fs::read_to_string(dir.join("dev")).ok()?)?, inode))
    })
}
