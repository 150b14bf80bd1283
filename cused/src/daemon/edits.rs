//! What a runtime adds to a lease's container, and the host's files that that names.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use service::config::Config;
use service::{Edits, Name, Node, records};

use crate::container::{PRELOAD, PRELOAD_LIST, PRELOAD_PATH, make_node};
use crate::worker::Report;

/// Nodes cannot be in the run directory, which is mounted `nodev`.
pub(super) const NODES: &str = "/dev/gpugate";
/// Runtimes tell systemd of a device by its link here. One without is lost at `daemon-reload`.
const LINKS: &str = "/dev/char";
const PRELOAD_FILE: &str = "preload.so";
const LIST_FILE: &str = "ld.so.preload";

const PROGRAMS: [&str; 2] = ["nvidia-smi", "nvidia-debugdump"];
const LIBRARIES: [&str; 5] =
    ["libcuda.", "libcudadebugger.", "libnvcuvid.", "libnvidia-", "libnvoptix."];
/// The loaders of Debian's and of Red Hat's images search one of these each, with no cache.
const LIBRARY_DIRS: [&str; 2] = ["/usr/lib", "/usr/lib64"];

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

/// Makes the lease's nodes on the host, and adds all else to its view's edits.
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
        for (path, host_path) in driver_files(&config.cused.nvidia_dirs) {
            edits.bind(host_path, path);
        }
    }
    Ok(edits)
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

/// By their paths in the container. The first of a name counts.
fn driver_files(dirs: &[PathBuf]) -> BTreeMap<PathBuf, PathBuf> {
    let mut files = BTreeMap::new();
    for entry in dirs.iter().flat_map(fs::read_dir).flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        let is_library = name.contains(".so.")
            && (LIBRARIES.iter().any(|start| name.starts_with(start)) || name.contains("_nvidia."))
            && !name.starts_with("libnvidia-container");
        let places: &[&str] = match (is_library, PROGRAMS.contains(&name.as_str())) {
            (true, _) => &LIBRARY_DIRS,
            (_, true) => &["/usr/bin"],
            _ => &[],
        };
        for place in places.iter().filter(|_| entry.path().is_file()) {
            files.entry(Path::new(place).join(&name)).or_insert_with(|| entry.path());
        }
    }
    files
}

#[test]
fn only_the_drivers_own_files_are_mounted() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "libcudart.so.12", "libnvidia-container.so.1", "nvidia-smi", "ls"]
    {
        File::create(dir.path().join(name)).unwrap();
    }
    symlink("gone", dir.path().join("libnvidia-ml.so.1")).unwrap();
    let found: Vec<PathBuf> =
        driver_files(&[dir.path().into(), "/none".into()]).into_keys().collect();
    assert_eq!(
        found,
        ["/usr/bin/nvidia-smi", "/usr/lib/libcuda.so.1", "/usr/lib64/libcuda.so.1"]
            .map(PathBuf::from)
    );
}
