//! The device cgroup. Only its rules stop root from making a real node, or from reopening a promoted
//! fd through `/proc`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

use crate::sys::cgroup;
use crate::sys::device_rules::{self, Allowed};

const PREFIX: &str = "gpugate-";

/// A cgroup below this process's own, whose limits therefore still apply.
pub(super) struct Cgroup {
    parent: File,
    name: String,
    dir: OwnedFd,
}

impl Cgroup {
    pub(super) fn create(allowed: &[Allowed]) -> Result<Self> {
        let path = cgroup::of("self")?;
        let cgroup = Self::make(&path)
            .with_context(|| format!("cannot make a cgroup in {}", path.display()))?;
        device_rules::attach(&cgroup.dir, allowed)
            .context("cannot set device rules; the kernel needs CONFIG_CGROUP_BPF")?;
        Ok(cgroup)
    }

    fn make(path: &Path) -> Result<Self> {
        let parent = File::open(path)?;
        let own = std::process::id();
        let has_ended = |pid: u32| pid == own || !Path::new(&format!("/proc/{pid}")).exists();
        // A cgroup stays behind if all of a run's processes are killed at once. The kernel refuses
        // to remove one that has a process.
        for name in
            fs::read_dir(path)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        {
            if name.strip_prefix(PREFIX).is_some_and(|pid| pid.parse().is_ok_and(has_ended)) {
                let _ = unlinkat(&parent, &name, AtFlags::REMOVEDIR);
            }
        }
        let name = format!("{PREFIX}{own}");
        mkdirat(&parent, &name, Mode::from(0o755))?;
        let dir = openat(&parent, &name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { parent, name, dir })
    }

    /// A step that moves the process that runs it into the cgroup.
    pub(super) fn joiner(&self) -> Result<impl FnMut() -> io::Result<()> + use<>> {
        let mut procs = File::from(openat(
            &self.dir,
            "cgroup.procs",
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        Ok(move || procs.write_all(b"0"))
    }

    /// The keeper and the supervisor both try, as either may have been killed.
    pub(super) fn remove(&self) {
        let _ = unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.remove();
    }
}
