//! Hiding other leases' GPUs and MIG instances, as NVIDIA's driver lists them all in `/proc`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use launch::mounts::Detached;
use topology::remap::MigRecord;

use super::caps;
use super::driver::{PROC, minor_in};
use crate::lease::ListedGpu;
use crate::lease::window::FENCE_END;

pub(super) const MMAP_MIN_ADDR: &str = "/proc/sys/vm/mmap_min_addr";

/// Leaves only `own` and their `instances` in the procfs at `proc`.
pub(super) fn hide_other_gpus(
    proc: &Path,
    own: &[ListedGpu],
    instances: &[MigRecord],
) -> Result<()> {
    let driver = proc.join(Path::new(PROC).strip_prefix("/proc")?);
    let list = driver.join("gpus");
    if !list.exists() {
        return Ok(());
    }
    hide_other_capabilities(&driver, instances)?;
    let mut kept = Vec::new();
    for ListedGpu { bus_id, seen_minor } in own {
        let path = list.join(bus_id);
        kept.extend(Detached::copy_if_present(&path)?.map(|mount| (mount, path, *seen_minor)));
    }
    Detached::shared_tmpfs()?.attach(&list)?;
    for (mount, path, minor) in kept {
        mount.attach_new(&path)?;
        if let Some(minor) = minor {
            show_minor(&path.join("information"), &list.join(".new"), minor)?;
        }
    }
    if !own.is_empty() {
        keep_out_of_window(proc, &list.join(".new"))?;
    }
    // Root could otherwise suspend the driver, or change its settings, through files here.
    Detached::copy_of(&driver)?.read_only()?.attach(&driver)
}

/// NVIDIA's libraries take each capability that is listed for one that they may try.
fn hide_other_capabilities(driver: &Path, instances: &[MigRecord]) -> Result<()> {
    let dir = driver.join(caps::DIR);
    if !dir.exists() {
        return Ok(());
    }
    let mut paths = BTreeSet::from([dir.join(caps::IMEX_MANAGEMENT)]);
    for MigRecord { bus_id, gpu_instance, compute_instance, .. } in instances {
        let minor = minor_in(&driver.join(format!("gpus/{bus_id}")));
        let minor = minor.with_context(|| format!("NVIDIA's driver has lost the GPU {bus_id}"))?;
        let own = caps::of_instance(minor, [*gpu_instance, *compute_instance]);
        paths.extend(own.map(|path| dir.join(path)));
    }
    let kept = paths.iter().map(Detached::copy_if_present).collect::<Result<Vec<_>>>()?;
    Detached::shared_tmpfs()?.attach(&dir)?;
    for (mount, path) in kept.into_iter().zip(&paths).filter_map(|it| Some((it.0?, it.1))) {
        // Any user of the container must get through, whatever the umask is.
        let above = Vec::from_iter(path.ancestors().skip(1).take_while(|above| *above != dir));
        for above in above.into_iter().rev().filter(|above| !above.exists()) {
            fs::create_dir(above)?;
            fs::set_permissions(above, fs::Permissions::from_mode(0o755))?;
        }
        mount.attach_new(path)?;
    }
    Ok(())
}

/// Covers a GPU's `information` with a copy that names another minor.
fn show_minor(information: &Path, scratch: &Path, minor: u32) -> Result<()> {
    let amend = |line: &str| match line.starts_with("Device Minor:") {
        true => format!("Device Minor: \t {minor}\n"),
        false => format!("{line}\n"),
    };
    let text: String = fs::read_to_string(information)?.lines().map(amend).collect();
    cover_file(information, scratch, &text)
}

/// At a checkpoint libcuda maps with `MAP_FIXED` from `vm.mmap_min_addr` on, which the fence
/// would refuse.
fn keep_out_of_window(proc: &Path, scratch: &Path) -> Result<()> {
    let setting = proc.join(Path::new(MMAP_MIN_ADDR).strip_prefix("/proc")?);
    let lowest = fs::read_to_string(&setting).ok().and_then(|it| it.trim().parse::<u64>().ok());
    match lowest {
        Some(lowest) if lowest < FENCE_END => {
            cover_file(&setting, scratch, &format!("{FENCE_END}\n"))
        }
        _ => Ok(()),
    }
}

fn cover_file(file: &Path, scratch: &Path, text: &str) -> Result<()> {
    fs::write(scratch, text)?;
    fs::set_permissions(scratch, fs::metadata(file)?.permissions())?;
    Detached::copy_of(scratch)?.read_only()?.attach(file)?;
    Ok(fs::remove_file(scratch)?)
}
