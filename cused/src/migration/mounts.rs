//! The mounts and nodes of a lease that the runtime does not know of, and so cannot restore.
//!
//! | what | at a dump | at a restore |
//! |---|---|---|
//! | the driver's files, which processes have mapped | external | CRIU binds the new host's |
//! | the loader's cache, on a read-only root | external, and copied | CRIU binds the copy |
//! | mounts inside the view, and in `/proc` | skipped | made afresh afterwards |
//! | mounts of nodes, where runc would bind the host's own | skipped | made afresh afterwards |
//! | the nodes themselves | dumped with `/dev` | replaced afterwards |

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow};
use launch::mounts::Detached;
use launch::process::before_exec;
use launch::procfs::Task;
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, openat2, unlinkat};
use rustix::mount::{MountPropagationFlags, mount_change};
use service::control::cused::JoinReply;
use service::{Edits, Node};
use topology::Tree;

use super::criu_config::CriuConfig;
use super::runtime::Runtime;
use crate::checkpoint::ContainerRecord;
use crate::daemon::{self, Bundle};
use crate::families;
use crate::families::nvidia::{Image, is_driver_file, mounted_ld_cache};
use crate::sys::mountinfo;
use crate::sys::nodes::make_node;

const LD_CACHE: &str = "/etc/ld.so.cache";
/// The copy's name among the images, and then in the bundle, as an engine deletes the images.
const LD_CACHE_COPY: &str = "gpugate-ld.so.cache";
const INSIDE: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_SYMLINKS);

fn is_inside_view(point: &Path) -> bool {
    let above = point.parent().unwrap_or(point);
    Tree::COVERED.iter().any(|name| above.starts_with(Path::new("/sys").join(name)))
}

fn is_node(point: &Path) -> bool {
    point.to_str().is_some_and(families::is_device)
}

/// Tells CRIU of the container's mounts, and completes `record` with them.
pub(super) fn before_dump(
    root: Task,
    bundle: &Bundle,
    images: &Path,
    record: &mut ContainerRecord,
) -> Result<CriuConfig> {
    let (table, mut config) = (mountinfo::of(root)?, CriuConfig::default());
    let image = table.iter().find(|it| it.point == Path::new("/")).context("it has no root")?;
    for mount in table.iter().filter(|it| is_node(&it.point) || !bundle.mounts_on(&it.point)) {
        let point = &mount.point;
        // CRIU restores a bind of the image's own file, such as its cuda-compat, by itself.
        let is_of_image =
            mount.filesystem == image.filesystem && mount.root.starts_with(&image.root);
        if families::is_covered_in_proc(point) || is_node(point) || is_inside_view(point) {
            config.skip(point)?;
        } else if is_driver_file(point) && !is_of_image {
            let name = mount.root.file_name().unwrap_or_default().to_string_lossy();
            record.driver_files.insert(point.clone(), name.into_owned());
            config.external(point, point)?;
        } else if point == Path::new(LD_CACHE) {
            copy_ld_cache(root, images).with_context(|| format!("cannot copy its {LD_CACHE}"))?;
            record.has_ld_cache = true;
            config.external(point, point)?;
        }
    }
    Ok(config)
}

fn copy_ld_cache(root: Task, images: &Path) -> Result<()> {
    let bytes = mounted_ld_cache(&Image::from(File::open(root.path("root"))?))?;
    Ok(topology::save(&images.join(LD_CACHE_COPY), &bytes)?)
}

/// Tells CRIU what this host has for the external mounts.
pub(super) fn before_restore(
    record: &ContainerRecord,
    host: &JoinReply,
    runtime: &Runtime,
    bundle: &Bundle,
) -> Result<CriuConfig> {
    let files = host.libraries.values().chain(host.files.iter().map(|file| &file.host_path));
    let real = files.filter_map(|file| file.canonicalize().ok());
    let by_name: BTreeMap<String, PathBuf> =
        real.filter_map(|file| Some((file.file_name()?.to_str()?.to_owned(), file))).collect();
    let mut config = CriuConfig::default();
    let image = Image::from(File::open(bundle.root()).context("cannot open its root")?);
    for (point, name) in &record.driver_files {
        let file = by_name.get(name).with_context(|| {
            format!(
                "the container has NVIDIA's {name}, which this node lacks; install the same driver"
            )
        })?;
        image.make_plain(point).with_context(|| format!("cannot make its {}", point.display()))?;
        config.external(point, file)?;
    }
    if record.has_ld_cache {
        let (from, to) = (runtime.images.join(LD_CACHE_COPY), runtime.bundle.join(LD_CACHE_COPY));
        let bytes = fs::read(&from).with_context(|| format!("cannot read {}", from.display()))?;
        topology::save(&to, &bytes)?;
        fs::set_permissions(&to, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        config.external(LD_CACHE.as_ref(), &to)?;
    }
    Ok(config)
}

/// Before a restore runc binds each mount, and then unmounts that copy. Where mounts are shared,
/// that would also unmount all that is inside the host's view.
pub(super) fn shield_view(runtime: &mut Command, view: PathBuf) {
    before_exec(runtime, move || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        Ok(mount_change(&view, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
    });
}

/// Makes what the dump has skipped. The container must be stopped.
pub(super) fn after_restore(root: Task, edits: &Edits, host: &JoinReply) -> Result<()> {
    let mut parts = parts_of_view(edits)?;
    for node in edits.mounts.iter().filter(|mount| is_node(&mount.path)) {
        parts.push((copy(&node.host_path)?, node.path.clone()));
    }
    let namespace = File::open(root.path("ns/mnt"))?;
    let enter = || {
        // A thread that shares its root with others cannot enter a mount namespace.
        unshare(CloneFlags::CLONE_FS)?;
        setns(namespace, CloneFlags::CLONE_NEWNS).context("cannot enter the container")?;
        let root = File::open("/")?;
        edits.nodes.iter().try_for_each(|node| replace_node(&root, node))?;
        for (part, path) in &parts {
            part.attach_in(&root, path, ResolveFlags::NO_SYMLINKS)?;
        }
        daemon::cover_proc(&root, host)
            .context("cannot hide the other GPUs in the container's /proc")
    };
    thread::scope(|scope| {
        scope.spawn(enter).join().map_err(|_| anyhow!("a thread has panicked"))?
    })
}

fn copy(mount: &Path) -> Result<Detached> {
    Detached::copy_of(mount)?.private()?.read_only()
}

/// Copies of the mounts inside the view, each with its path in the container. CRIU binds the
/// view's directories without them.
fn parts_of_view(edits: &Edits) -> Result<Vec<(Detached, PathBuf)>> {
    let (table, mut parts) = (mountinfo::read()?, Vec::<(Detached, PathBuf)>::new());
    let points = BTreeSet::from_iter(table.iter().map(|mount| &mount.point));
    for dir in &edits.mounts {
        for point in &points {
            let Ok(below) = point.strip_prefix(&dir.host_path) else { continue };
            let path = dir.path.join(below);
            // A copy has all that is below it, and the points come in order.
            if is_inside_view(&path) && !parts.iter().any(|part| path.starts_with(&part.1)) {
                parts.push((copy(point)?, path));
            }
        }
    }
    Ok(parts)
}

/// The restored `/dev` has the old lease's numbers.
fn replace_node(root: &File, node: &Node) -> Result<()> {
    let (dir, name) =
        node.path.parent().zip(node.path.file_name()).context("a node has no name")?;
    // The container may have removed the directory, or put a link in its place.
    let Ok(dir) = openat2(root, dir, OFlags::PATH | OFlags::DIRECTORY, Mode::empty(), INSIDE)
    else {
        return Ok(());
    };
    let _ = unlinkat(&dir, name, AtFlags::empty());
    make_node(&dir, &name.to_string_lossy(), node.number)
}
