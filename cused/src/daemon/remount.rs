//! Giving running containers their `/sys` back, once sysfsd has mounted a view afresh.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use launch::mounts::{Detached, is_mount_point};
use launch::procfs::Task;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{AtFlags, CWD, ResolveFlags, StatxFlags, statx};
use serde::{Deserialize, Serialize};
use service::{Mount, Name, lock, wire};
use topology::DeviceNumber;

use super::leases::Leases;
use super::process::Process;
use crate::sys::mountinfo;

/// The hidden command that mounts. A process with threads cannot enter a mount namespace.
pub(crate) const COMMAND: &str = "remount";
const VIEW_KIND: &str = "fuse.sysfsd";

#[derive(Serialize, Deserialize)]
struct Order {
    container: Process,
    mounts: Vec<Mount>,
}

/// The containers that have been looked at, each with the filesystem that its view then was.
#[derive(Default)]
pub(super) struct Remounts(Vec<(Process, DeviceNumber)>);

/// Asks no daemon, as sysfsd may be dead.
fn filesystem(path: &Path) -> Option<DeviceNumber> {
    let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty()).ok()?;
    Some(DeviceNumber { major: found.stx_dev_major, minor: found.stx_dev_minor })
}

impl Remounts {
    pub(super) fn follow(&mut self, leases: &Leases<'_>, names: &[Name]) {
        let earlier = std::mem::take(&mut self.0);
        for name in names {
            let Ok(record) = leases.get(name) else { continue };
            let dir = leases.view_dir(name);
            // The view of joined leases is their first's.
            let is_own = record.joined_to.is_none() && is_mount_point(&dir);
            let Some(view) = filesystem(&dir).filter(|_| is_own) else { continue };
            for (id, first) in record.containers.iter().filter(|it| it.1.is_alive()) {
                // One that has lost its devices may have had other leases too.
                if !earlier.contains(&(first.clone(), view)) && !record.stranded.contains(first) {
                    // This keeps the view in place. If it has changed meanwhile, the next pass looks.
                    let _changes = lock(&leases.changes);
                    let is_same = leases.get(name).is_ok_and(|now| now.worker == record.worker);
                    if !is_same || filesystem(&dir) != Some(view) {
                        continue;
                    }
                    match remount(first, view, &dir, &record.edits.mounts) {
                        Ok(None) => continue,
                        Ok(Some(false)) => {}
                        Ok(Some(true)) => {
                            tracing::info!("lease {name}: container {id} has its /sys again");
                        }
                        Err(error) => tracing::error!(
                            "lease {name}: container {id} has lost its /sys; restart it: {error:#}"
                        ),
                    }
                }
                self.0.push((first.clone(), view));
            }
        }
    }
}

/// Says whether the container had an earlier view. `None` if it has yet to get its own root, or is ending.
fn remount(
    container: &Process,
    view: DeviceNumber,
    dir: &Path,
    all: &[Mount],
) -> Result<Option<bool>> {
    let table = match mountinfo::of(Task(container.pid)) {
        // A process loses its namespaces before it counts as ended.
        Err(_) if Task(container.pid).link("ns/mnt").is_none() => return Ok(None),
        table => table?,
    };
    let mut mounts = Vec::from_iter(all.iter().filter(|it| it.host_path.starts_with(dir)).cloned());
    // A later mount on the same path lies on top.
    let at = |path: &Path| table.iter().rev().find(|it| it.kind == VIEW_KIND && it.point == path);
    if mounts.iter().all(|mount| at(&mount.path).is_none()) {
        return Ok(None);
    }
    mounts.retain(|mount| at(&mount.path).is_some_and(|old| old.filesystem != view));
    if mounts.is_empty() {
        return Ok(Some(false));
    }
    let (mut child, socket) = service::spawn_self("cused", COMMAND)?;
    let sent = wire::send(&socket, &Order { container: container.clone(), mounts }, &[]);
    let reply = sent.and_then(|()| wire::receive::<Result<(), String>>(&socket));
    drop(socket);
    child.wait()?;
    reply?.context("the process that mounts has ended")?.0.map_err(|cause| anyhow!(cause))?;
    Ok(Some(true))
}

/// The body of the hidden command.
pub(crate) fn serve() -> Result<u8> {
    let socket = service::parent()?;
    let (order, _) = wire::receive::<Order>(&socket)?.context("no order came")?;
    wire::send(&socket, &cover(&order).map_err(|error| format!("{error:#}")), &[]).map(|()| 0)
}

/// The dead mounts stay below the new ones, as the host's own files are below them.
fn cover(Order { container, mounts }: &Order) -> Result<()> {
    let copy = |mount: &Mount| Detached::copy_of(&mount.host_path)?.private()?.read_only();
    let copies = mounts.iter().map(copy).collect::<Result<Vec<_>>>()?;
    let [root, namespace] = ["root", "ns/mnt"].map(|it| File::open(Task(container.pid).path(it)));
    if !container.is_alive() {
        return Ok(());
    }
    let root = root?;
    setns(namespace?, CloneFlags::CLONE_NEWNS).context("cannot enter it")?;
    for (copy, mount) in copies.iter().zip(mounts) {
        copy.attach_in(&root, &mount.path, ResolveFlags::NO_SYMLINKS)?;
    }
    Ok(())
}
