//! What a runtime adds to a lease's container, and the host's files for that.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use launch::selinux;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use service::config::Config;
use service::control::cused::LeaseReply;
use service::{Edits, Name, Node, records};
use topology::DeviceNumber;

use crate::families;
use crate::lease::{Access, ContainerSpec, PRELOAD, PRELOAD_LIST, PRELOAD_PATH};
use crate::sys::nodes::make_node;

/// Nodes cannot be in the run directory, which is mounted `nodev`.
pub(super) const NODES: &str = "/dev/gpugate";
/// Runtimes tell systemd of a device by its link here. A device with no link is lost at `daemon-reload`.
const LINKS: &str = "/dev/char";
const PRELOAD_FILE: &str = "preload.so";
const LIST_FILE: &str = "ld.so.preload";

/// Running containers keep the files that they started with.
pub(super) fn install_preload(config: &Config) -> Result<()> {
    let list = format!("{PRELOAD_PATH}\n");
    for (name, bytes) in [(PRELOAD_FILE, PRELOAD), (LIST_FILE, list.as_bytes())] {
        let file = config.state_dir.join(name);
        if !fs::read(&file).is_ok_and(|old| old == bytes) {
            topology::save(&file, bytes)?;
        }
        fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        selinux::share(&file)?;
    }
    Ok(())
}

/// Translates a container's description into additions to its view's edits, and makes on the host
/// the nodes that they name. A runtime passes on none of the host's variables.
pub(super) fn make(
    config: &Config,
    name: &Name,
    spec: &ContainerSpec,
    mut edits: Edits,
) -> Result<Edits> {
    remove_nodes(name)?;
    let dir = Path::new(NODES).join(name.as_str());
    records::make_private(&dir)?;
    fs::create_dir_all(LINKS)?;
    let root = File::open(&dir)?;
    for node in &spec.nodes {
        let number = node.number;
        make_node(&root, &node.path, number)?;
        let (host_path, path) = (dir.join(&node.path), Path::new("/dev").join(&node.path));
        selinux::share(&host_path)?;
        if node.is_mount_point {
            edits.bind(&host_path, &path);
        }
        let by_number = format!("{LINKS}/{number}");
        match node.access {
            Access::Cuse => link(&host_path, &by_number)?,
            Access::Real if path.exists() => link(&path, &by_number)?,
            Access::Real => make_node_by_number(number, &by_number)?,
            Access::Denied => continue,
        }
        edits.nodes.push(Node { path, host_path, number });
    }
    edits.bind(config.state_dir.join(PRELOAD_FILE), PRELOAD_PATH);
    edits.bind(config.state_dir.join(LIST_FILE), PRELOAD_LIST);
    // CDI has no way to give a default, so the runtime decides whose value wins.
    edits.env.extend(spec.default_env.clone());
    edits.env.extend(spec.env.clone());
    Ok(edits)
}

/// Completes a reply with the files that the drivers have on the host at this moment.
pub(super) fn with_driver_files(config: &Config, mut replies: Vec<LeaseReply>) -> Vec<LeaseReply> {
    families::ALL.iter().for_each(|family| family.add_file_mounts(config, &mut replies));
    replies
}

/// udev makes such a link too, if it runs, and may be first.
fn link(node: &Path, link: &str) -> Result<()> {
    match symlink(node, link) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made.with_context(|| format!("cannot make {link}")),
    }
}

/// The host need not have a node of a channel or a capability, and a link to the lease's would go
/// with that lease while another still needs it. Only root can open this one.
fn make_node_by_number(number: DeviceNumber, path: &str) -> Result<()> {
    if fs::metadata(path).is_err() {
        records::remove(Path::new(path))?;
        mknodat(CWD, path, FileType::CharacterDevice, Mode::RUSR, number.raw())
            .with_context(|| format!("cannot make {path}"))?;
    }
    Ok(())
}

pub(super) fn remove_nodes(name: &Name) -> Result<()> {
    let dir = Path::new(NODES).join(name.as_str());
    for link in fs::read_dir(LINKS).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if fs::read_link(&link).is_ok_and(|node| node.starts_with(&dir)) {
            records::remove(&link)?;
        }
    }
    records::remove(&dir)
}
