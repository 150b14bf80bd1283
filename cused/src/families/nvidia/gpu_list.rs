//! Hiding other leases' GPUs, as NVIDIA's driver lists every GPU in `/proc`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use launch::mounts::Detached;

use super::driver::PROC;
use crate::lease::ListedGpu;

/// Leaves only `own` in the procfs at `proc`.
pub(super) fn hide_other_gpus(proc: &Path, own: &[ListedGpu]) -> Result<()> {
    let driver = proc.join(Path::new(PROC).strip_prefix("/proc")?);
    let list = driver.join("gpus");
    if !list.exists() {
        return Ok(());
    }
    let mut kept = Vec::new();
    for ListedGpu { bus_id, seen_minor } in own {
        let path = list.join(bus_id);
        kept.extend(Detached::copy_if_present(&path)?.map(|mount| (mount, path, *seen_minor)));
    }
    Detached::tmpfs()?.attach(&list)?;
    for (mount, path, minor) in kept {
        mount.attach_new(&path)?;
        if let Some(minor) = minor {
            show_minor(&path.join("information"), &list.join(".new"), minor)?;
        }
    }
    // Root could otherwise suspend the driver, or change its settings, through files here.
    Detached::copy_of(&driver)?.read_only()?.attach(&driver)
}

/// Covers a GPU's `information` with a copy that names another minor.
fn show_minor(information: &Path, scratch: &Path, minor: u32) -> Result<()> {
    let amend = |line: &str| match line.starts_with("Device Minor:") {
        true => format!("Device Minor: \t {minor}\n"),
        false => format!("{line}\n"),
    };
    fs::write(scratch, fs::read_to_string(information)?.lines().map(amend).collect::<String>())?;
    fs::set_permissions(scratch, fs::metadata(information)?.permissions())?;
    Detached::copy_of(scratch)?.attach(information)?;
    Ok(fs::remove_file(scratch)?)
}
