//! Mounting a view, in a process apart: one that waits on its own filesystem when it is killed can
//! never exit.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use launch::mounts::Detached;
use serde::{Deserialize, Serialize};
use service::wire;

use crate::fs::Mounts;

/// The message to the mounting process. It brings the cached filesystem's descriptor, and then one
/// for each of `parts`.
#[derive(Serialize, Deserialize)]
struct MountOrder {
    dir: PathBuf,
    parts: Vec<Vec<String>>,
    is_this_host: bool,
}

pub(super) fn attach(mounts: &Mounts, dir: &Path) -> Result<()> {
    let (mut child, socket) = service::spawn_self("sysfsd", "assemble")?;
    let (filesystems, parts): (Vec<_>, _) =
        mounts.parts.iter().map(|(mount, paths)| (mount.as_fd(), paths.clone())).unzip();
    let order = MountOrder { dir: dir.to_owned(), parts, is_this_host: mounts.is_this_host };
    let sent = wire::send(&socket, &order, &[&[mounts.cached.as_fd()], &filesystems[..]].concat());
    let reply = sent.and_then(|()| wire::receive::<Result<(), String>>(&socket));
    drop(socket);
    child.wait()?;
    reply?.context("the process that mounts has ended")?.0.map_err(|cause| anyhow!(cause))
}

/// The body of `sysfsd assemble`, the mounting process, which takes its order from standard input.
pub fn assemble() -> Result<u8> {
    let socket = service::parent()?;
    let (order, fds) = wire::receive::<MountOrder>(&socket)?.context("no order came")?;
    let mut fds = fds.into_iter().map(Detached::from);
    let cached = fds.next().context("no filesystem came")?;
    let mut mounts =
        Mounts { cached, parts: fds.zip(order.parts).collect(), is_this_host: order.is_this_host };
    let mut attach = || {
        if mounts.is_this_host {
            mounts.keep_cpus_live()?;
        }
        mounts.attach_at_once(&order.dir)
    };
    wire::send(&socket, &attach().map_err(|error| format!("{error:#}")), &[]).map(|()| 0)
}
