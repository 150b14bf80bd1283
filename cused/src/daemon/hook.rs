//! `cused hook`: a CDI hook, which gives a container with several leases one view of them all.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use launch::mounts::Detached;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use service::control::cused::Request;
use service::{Mount, control};

use super::bundle::{Bundle, State};

pub(crate) fn hook(socket: &Path) -> Result<u8> {
    let state = serde_json::Deserializer::from_reader(std::io::stdin()).into_iter().next();
    let state: State = state.context("no state came")?.context("the container's state")?;
    let view: Vec<Mount> = control::call(socket, &Request::Join { bundle: state.bundle.clone() })?;
    if view.is_empty() {
        return Ok(0);
    }
    let bundle = Bundle::read(&state.bundle)?;
    let copies = view.iter().map(|mount| Detached::copy_of(&mount.host_path)?.private());
    let copies = copies.collect::<Result<Vec<_>>>()?;
    setns(File::open(format!("/proc/{}/ns/mnt", state.pid))?, CloneFlags::CLONE_NEWNS)
        .context("cannot enter the container")?;
    let root = File::open(bundle.root()).context("cannot open the container's root")?;
    for (copy, mount) in copies.iter().zip(&view) {
        // The image's links must not lead out.
        let place = openat2(&root, &mount.path, OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT);
        let attached = place.map_err(Into::into).and_then(|place| copy.attach_on(place));
        attached
            .with_context(|| format!("cannot cover the container's {}", mount.path.display()))?;
    }
    Ok(0)
}
