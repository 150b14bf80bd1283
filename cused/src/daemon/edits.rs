//! What a runtime adds to a lease's container, and the host's files that that names.

use std::cell::LazyCell;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use service::config::Config;
use service::control::cused::Lease;
use service::{Edits, Name, Node, records};

use crate::container::{PRELOAD, PRELOAD_LIST, PRELOAD_PATH, make_node};
use crate::driver_files::{DriverFiles, is_driver_file};
use crate::worker::Report;

/// Nodes cannot be in the run directory, which is mounted `nodev`.
pub(super) const NODES: &str = "/dev/gpugate";
/// Runtimes tell systemd of a device by its link here. One without is lost at `daemon-reload`.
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
    }
    Ok(())
}

/// Makes the lease's nodes on the host, and adds to its view's edits all that never changes.
pub(super) fn make(
    config: &Config,
    name: &Name,
    report: &Report,
    mut edits: Edits,
) -> Result<Edits> {
    remove_nodes(name)?;
    let dir = Path::new(NODES).join(name.as_str());
    records::make_private(&dir)?;
    fs::create_dir_all(LINKS)?;
    let root = File::open(&dir)?;
    let opened = report.filtered.iter().chain(&report.passed_through).map(|node| (node, true));
    for ((name, number), may_open) in opened.chain(report.shown.iter().map(|node| (node, false))) {
        make_node(&root, name, *number)?;
        let (host_path, path) = (dir.join(name), Path::new("/dev").join(name));
        // As root, NVIDIA's libraries remove a node that looks wrong to them, unless it is a mount point.
        if name.starts_with("nvidia") {
            edits.bind(&host_path, &path);
        }
        if may_open {
            let is_own = report.filtered.iter().any(|node| node.1 == *number);
            link(if is_own { &host_path } else { &path }, &format!("{LINKS}/{number}"))?;
            edits.nodes.push(Node { path, host_path, number: *number });
        }
    }
    edits.bind(config.state_dir.join(PRELOAD_FILE), PRELOAD_PATH);
    edits.bind(config.state_dir.join(LIST_FILE), PRELOAD_LIST);
    // NVIDIA's toolkit then adds no real node, whatever the image asks for.
    edits.env.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned());
    if !report.gpus.is_empty() {
        let files = DriverFiles::find(&config.cused.nvidia_dirs);
        if let Some(warning) = files.warning(report.granted.parse().unwrap_or_default()) {
            tracing::warn!("lease {name}: {warning}");
        }
    }
    Ok(edits)
}

/// Completes a reply. The driver's files are looked up for each, as they may be installed or
/// upgraded while a lease lasts; a CDI spec leaves them to its hook for the same reason.
pub(super) fn with_driver_files(config: &Config, mut leases: Vec<Lease>) -> Vec<Lease> {
    let files = LazyCell::new(|| DriverFiles::find(&config.cused.nvidia_dirs));
    for lease in leases.iter_mut().filter(|lease| !lease.gpus.is_empty()) {
        let granted = lease.capabilities.parse().unwrap_or_default();
        // A record of an earlier release has those that it was made with.
        lease.edits.mounts.retain(|mount| !is_driver_file(&mount.path));
        lease.edits.mounts.extend(files.mounts(granted));
        lease.warnings.extend(files.warning(granted));
    }
    leases
}

/// udev makes such a link too, if it runs, and may be first.
fn link(node: &Path, link: &str) -> Result<()> {
    match symlink(node, link) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        made => made.with_context(|| format!("cannot make {link}")),
    }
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
