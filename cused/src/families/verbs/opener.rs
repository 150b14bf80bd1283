//! The device opener: a process that opens a lease's NICs for its worker.
//!
//! A NIC that is renamed, registers again or moves to a container's network namespace may leave its
//! name or its uverbs node to another. Following a NIC takes capabilities that the worker gives up.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Once};

use anyhow::{Context, Result};
use launch::mounts::{Detached, MountAttrFlags};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sched::{CloneFlags, setns};
use nix::sys::stat::{Mode, fstat};
use rustix::fs::{AtFlags, statat, unlinkat};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use service::{lock, wire};
use topology::{LiveSysfs, NicIdentity};

use super::netlink;
use crate::families::helper::{Helper, HelperOrder};
use crate::sys::nodes::make_node;
use crate::transport::{Caller, Opener};

const CAPABILITIES: CapabilitySet =
    CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_PTRACE).union(CapabilitySet::MKNOD);

/// The hidden command that starts the opener.
pub(crate) const COMMAND: &str = "device-opener";

/// A NIC that may be opened.
#[derive(Serialize, Deserialize)]
pub(super) struct Nic {
    /// The path that the NIC's files are to show.
    pub(super) path: String,
    pub(super) identity: NicIdentity,
}

#[derive(Serialize, Deserialize)]
struct OpenRequest {
    /// The NIC's index in the first message, which settles what may be opened.
    nic: usize,
    /// The thread in whose network namespace the NIC is opened, or 0 for the opener's own.
    thread: i32,
    /// Without flags, the NIC is described instead.
    flags: Option<i32>,
}

/// An errno, or the NIC's description. An open's file comes with it, after its filesystem's root.
type OpenReply = Result<i32, i32>;

/// The worker's end, for one NIC. The opener ends when all of these are dropped.
pub(super) struct NicOpener {
    socket: Arc<Mutex<UnixStream>>,
    nic: usize,
    /// The `st_dev` of each opener's files, with a root that keeps the number from being reused.
    filesystems: Mutex<Vec<(u64, OwnedFd)>>,
}

pub(super) fn start(nics: &[Nic]) -> Result<(Vec<NicOpener>, Helper)> {
    let order = HelperOrder { command: COMMAND.to_owned(), message: serde_json::to_value(nics)? };
    let (process, socket) = order.start()?;
    let socket = Arc::new(Mutex::new(socket));
    let opener = |nic| NicOpener { socket: socket.clone(), nic, filesystems: Mutex::default() };
    Ok(((0..nics.len()).map(opener).collect(), Helper { process, order, socket: socket.clone() }))
}

impl NicOpener {
    fn ask(&self, thread: i32, flags: Option<i32>) -> Result<(i32, Vec<OwnedFd>), Errno> {
        let (socket, request) = (lock(&self.socket), OpenRequest { nic: self.nic, thread, flags });
        let reply =
            wire::send(&socket, &request, &[]).and_then(|()| wire::receive::<OpenReply>(&socket));
        let Ok(Some((reply, files))) = reply else {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                tracing::error!("a NIC could not be opened, as the {COMMAND} has ended")
            });
            return Err(Errno::EIO);
        };
        Ok((reply.map_err(Errno::from_raw)?, files))
    }
}

impl Opener for NicOpener {
    fn open(&self, caller: Option<Caller>, flags: OFlag) -> Result<OwnedFd, Errno> {
        let (_, files) = self.ask(caller.map_or(0, Caller::id), Some(flags.bits()))?;
        let [root, file] = files.try_into().or(Err(Errno::EMFILE))?;
        let filesystem = fstat(&root)?.st_dev;
        let mut known = lock(&self.filesystems);
        if known.iter().all(|known| known.0 != filesystem) {
            known.push((filesystem, root));
        }
        Ok(file)
    }

    fn describe(&self, caller: Caller) -> Result<i32, Errno> {
        Ok(self.ask(caller.id(), None)?.0)
    }

    fn has_filesystem(&self, filesystem: u64) -> bool {
        lock(&self.filesystems).iter().any(|known| known.0 == filesystem)
    }
}

/// The opener's own process.
pub(crate) fn serve() -> Result<u8> {
    rustix::thread::set_name(c"cused-opener")?;
    service::confine(CAPABILITIES)?;
    let (socket, home) = (service::parent()?, File::open("/proc/self/ns/net")?);
    let (nics, _) = wire::receive::<Vec<Nic>>(&socket)?.context("no NICs came")?;
    let nodes = nics.iter().map(|_| Detached::shared_tmpfs()).collect::<Result<Vec<_>>>()?;
    wire::send(&socket, &"ready", &[])?;

    // An error on the socket means that the worker was killed.
    while let Ok(Some((request, _))) = wire::receive::<OpenRequest>(&socket) {
        let (nic, root) = nics.iter().zip(&nodes).nth(request.nic).context("no such NIC")?;
        let done = in_namespace_of(request.thread, &home, || match request.flags {
            Some(flags) => Ok((0, Some(open(nic, root, OFlag::from_bits_retain(flags))?))),
            None => {
                Ok((netlink::describe(fstat(open(nic, root, OFlag::O_RDONLY)?)?.st_rdev)?, None))
            }
        })?;
        let reply: OpenReply = done.as_ref().map(|done| done.0).map_err(|&errno| errno as i32);
        let file = done.ok().and_then(|done| done.1);
        let files = file.iter().flat_map(|file| [root.as_fd(), file.as_fd()]);
        let _ = wire::send(&socket, &reply, &Vec::from_iter(files));
    }
    Ok(0)
}

/// In exclusive RDMA mode, the kernel opens a NIC only from the namespace that has it.
fn in_namespace_of<T>(
    thread: i32,
    home: &File,
    open: impl FnOnce() -> nix::Result<T>,
) -> Result<nix::Result<T>> {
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

fn open(nic: &Nic, root: &Detached, flags: OFlag) -> nix::Result<OwnedFd> {
    let path = nic.path.as_str();
    let locate = |sysfs: &LiveSysfs| sysfs.find_verbs_node(&nic.identity);
    let try_in = |sysfs: LiveSysfs| locate(&sysfs).map(|found| (sysfs, found));
    let in_host = LiveSysfs::open("/sys".as_ref()).ok().and_then(try_in);
    let (sysfs, found) =
        in_host.or_else(|| try_in(sysfs_of_this_namespace()?)).ok_or(Errno::ENXIO)?;
    if !statat(root, path, AtFlags::empty()).is_ok_and(|node| node.st_rdev == found.0.raw()) {
        let _ = unlinkat(root, path, AtFlags::empty());
        make_node(root, path, found.0).or(Err(Errno::EIO))?;
    }
    let file = openat(root, path, flags & OFlag::O_ACCMODE | OFlag::O_CLOEXEC, Mode::empty())?;
    // Another NIC may have had the numbers in between.
    if locate(&sysfs) == Some(found) { Ok(file) } else { Err(Errno::ENXIO) }
}

/// In exclusive RDMA mode, only the sysfs of the namespace that has a NIC shows its ibdev.
fn sysfs_of_this_namespace() -> Option<LiveSysfs> {
    let mount = Detached::new("sysfs", &[], MountAttrFlags::MOUNT_ATTR_RDONLY).ok()?;
    Some(OwnedFd::from(mount).into())
}
