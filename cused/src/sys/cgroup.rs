//! Finding a process's cgroup.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::mountinfo;

/// The directory of a process's cgroup in the unified hierarchy. `process` is a pid, or `self`.
pub(crate) fn of(process: impl Display) -> Result<PathBuf> {
    let file = format!("/proc/{process}/cgroup");
    let groups = fs::read_to_string(&file).with_context(|| format!("cannot read {file}"))?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).map(Path::new);
    let mut mounts = mountinfo::read()?.into_iter().filter(|mount| mount.kind == "cgroup2");
    mounts
        .find_map(|mount| Some(mount.point.join(own?.strip_prefix(&mount.root).ok()?)))
        .context("cgroup v2 is not mounted, and the device rules need it; boot with systemd.unified_cgroup_hierarchy=1")
}
