//! What `cused run` puts its command in: the limits of a default container, but with the host's
//! files and network.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use launch::mounts::{self, Detached};
use launch::{Sandbox, process};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use super::{dev, kernel_files, privileges};
use crate::checkpoint::Images;
use crate::families;
use crate::lease::{ContainerSpec, PRELOAD, PRELOAD_LIST, PRELOAD_PATH};
use crate::seccomp::filter::{self, Allowances};
use crate::worker::Worker;

pub(super) struct Container<'a> {
    spec: &'a ContainerSpec,
    view: sysfsd::Mounts,
    cgroup: Cgroup,
    /// Who answers trapped ioctls. Without a worker, no ioctl is trapped.
    worker: Option<&'a Worker>,
    /// A job to restore, in place of the command.
    images: Option<&'a Images>,
    allowed: Allowances,
}

impl<'a> Container<'a> {
    pub(super) fn new(
        spec: &'a ContainerSpec,
        view: sysfsd::Mounts,
        worker: Option<&'a Worker>,
        images: Option<&'a Images>,
        allowed: Allowances,
    ) -> Result<Self> {
        let cgroup = Cgroup::create(&dev::allowed(spec))?;
        Ok(Self { spec, view, cgroup, worker, images, allowed })
    }
}

impl Sandbox for Container<'_> {
    const PID_NAMESPACE: bool = true;

    fn enter(&self, command: &mut Command) -> Result<()> {
        unshare(CloneFlags::CLONE_NEWIPC).context("cannot make an IPC namespace")?;
        self.images.map(Images::spare_pids).transpose()?;
        kernel_files::unmount_strays()?;
        // Read-only, or the command could move itself out from under the device rules.
        let cgroups =
            Detached::copy_if_present("/sys/fs/cgroup")?.map(Detached::read_only).transpose()?;
        self.view.cover_sys(cgroups, command)?;
        self.spec.not_inherited.iter().for_each(|name| _ = command.env_remove(name));
        let unset = self.spec.default_env.iter().filter(|it| std::env::var_os(it.0).is_none());
        command.envs(unset).envs(&self.spec.env);
        dev::cover(self.spec)?;
        kernel_files::cover_proc()?;
        families::cover_proc("/proc".as_ref(), &self.spec.gpus, &self.spec.mig_instances)?;
        add_preload().context("cannot add the preload")?;
        // CRIU cannot work under a filter.
        if self.images.is_some() {
            return Ok(());
        }

        let trapped = self.worker.map_or(&[][..], |_| &self.spec.trapped);
        let listener = filter::install_with(trapped, self.allowed)?;
        if let Some((worker, listener)) = self.worker.zip(listener) {
            worker.listen_to(&listener)?;
        }
        process::before_exec(command, self.cgroup.joiner()?);
        process::before_exec(command, privileges::drop_to_default);
        Ok(())
    }

    fn adopt(&self) -> Result<Option<Pid>> {
        let Some((images, worker)) = self.images.zip(self.worker) else { return Ok(None) };
        let program = filter::compile(&self.spec.trapped, self.allowed);
        let job = images
            .restore(self.cgroup.joiner()?, &program, |listener| worker.listen_to(listener))?;
        filter::install(&[])?;
        Ok(Some(job))
    }

    fn clean_up(&self) {
        self.cgroup.remove();
    }
}

/// Fails unless a container's devices can be limited here.
pub(crate) fn try_device_rules() -> Result<()> {
    Cgroup::create(&[]).map(drop)
}

/// Needs a `/dev` of the container's own, and gives it such an `/etc`.
pub(crate) fn add_preload() -> Result<()> {
    let list =
        [fs::read(PRELOAD_LIST).unwrap_or_default(), format!("\n{PRELOAD_PATH}\n").into_bytes()]
            .concat();
    mounts::shadow("/etc", &["ld.so.preload"])?;
    for (path, bytes) in [(PRELOAD_PATH, PRELOAD), (PRELOAD_LIST, &list)] {
        fs::write(path, bytes)?;
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o444))?;
    }
    // A new file in /etc would vanish with the lease; failing is kinder.
    Ok(rustix::mount::mount_remount("/etc", rustix::mount::MountFlags::RDONLY, "")?)
}
