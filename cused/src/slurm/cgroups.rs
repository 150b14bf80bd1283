//! The cgroup of each of a step's tasks.
//!
//! Its device rules are where Slurm says which devices the task has. Unlike a variable, they cannot
//! come from the user, and unlike Slurm's indexes, they need no `gres.conf` to be understood.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use launch::mounts::Detached;
use rustix::fs::{Access, AtFlags, accessat};
use rustix::io::Errno;
use topology::DeviceNumber;

use crate::run::dev;
use crate::sys::nodes::make_node;
use crate::sys::{cgroup, device_rules};

pub(super) const CURE: &str =
    "set TaskPlugin=task/cgroup in slurm.conf, and ConstrainDevices=yes in cgroup.conf";

pub(super) type Numbers = HashSet<DeviceNumber>;

pub(super) struct TaskCgroup(PathBuf);

impl TaskCgroup {
    pub(super) fn of(pid: i32) -> Result<Self> {
        let dir = cgroup::of(pid)?;
        // Rules on any other cgroup would also bind slurmd, or other steps.
        let is_tasks =
            dir.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"task_"));
        ensure!(is_tasks, "a task is in {}, which is no cgroup of its own; {CURE}", dir.display());
        Ok(Self(dir))
    }

    /// Puts rules for the default devices and `own` in the place of Slurm's.
    pub(super) fn limit_to(&self, own: impl Iterator<Item = DeviceNumber>) -> Result<()> {
        let set = || device_rules::replace(&File::open(&self.0)?.into(), &dev::defaults_and(own));
        set().with_context(|| format!("cannot set the device rules of {}", self.0.display()))
    }
}

fn join(cgroup: &Path) -> Result<()> {
    let file = cgroup.join("cgroup.procs");
    fs::write(&file, "0").with_context(|| format!("cannot write {}", file.display()))
}

/// Runs `work` in the root cgroup. slurmstepd's own is under the job's device rules.
pub(super) fn outside_the_job<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let own = cgroup::of("self")?;
    let root = own.ancestors().take_while(|dir| dir.join("cgroup.procs").exists()).last();
    join(root.unwrap_or(&own))?;
    let result = work();
    join(&own).and(result)
}

/// Those of `numbers` that each task may open. It opens none, as that would start a GPU.
pub(super) fn probe(tasks: &[TaskCgroup], numbers: &Numbers) -> Result<Vec<Numbers>> {
    let nodes = Detached::tmpfs()?;
    let allowed_in = |task: &TaskCgroup| {
        join(&task.0)?;
        let mut allowed = Numbers::new();
        for &number in numbers {
            let (name, both) = (number.to_string(), Access::READ_OK | Access::WRITE_OK);
            // Rules that refuse to open a node may also refuse to make it.
            let made = make_node(&nodes, &name, number).map_err(|it| it.downcast::<Errno>());
            let tried = match made {
                Ok(()) | Err(Ok(Errno::EXIST)) => accessat(&nodes, &name, both, AtFlags::empty()),
                Err(errno) => Err(errno?),
            };
            match tried {
                Ok(()) => _ = allowed.insert(number),
                Err(Errno::PERM) => {}
                Err(errno) => return Err(errno).context(format!("cannot try the device {number}")),
            }
        }
        Ok(allowed)
    };
    let own = cgroup::of("self")?;
    let allowed = tasks.iter().map(allowed_in).collect();
    join(&own).and(allowed)
}
