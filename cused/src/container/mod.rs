//! What `cused run` puts its command in: the limits of a default container, but with the host's
//! files and network.

mod cgroup;
mod dev;
mod gpu_list;
mod kernel_files;
mod mountinfo;
mod privileges;
mod profile;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use launch::mounts::{self, Detached};
use launch::{Sandbox, process, seccomp};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::Pid;

use self::cgroup::Cgroup;
pub(crate) use self::dev::make_node;
pub(crate) use self::gpu_list::hide_other_gpus;
pub(crate) use self::profile::{FORBIDDEN, ioctl_rule};
use crate::checkpoint::Images;
use crate::lease::Lease;
use crate::worker::Worker;

pub(crate) const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
pub(crate) const PRELOAD_PATH: &str = "/dev/.gpugate-preload.so";
pub(crate) const PRELOAD_LIST: &str = "/etc/ld.so.preload";

pub(crate) struct Container<'a> {
    lease: &'a Lease,
    view: sysfsd::Mounts,
    cgroup: Cgroup,
    /// Who answers trapped ioctls. Without one, none is trapped.
    worker: Option<&'a Worker>,
    /// A job to restore, in place of the command.
    images: Option<&'a Images>,
}

impl<'a> Container<'a> {
    pub(crate) fn new(
        lease: &'a Lease,
        view: sysfsd::Mounts,
        worker: Option<&'a Worker>,
        images: Option<&'a Images>,
    ) -> Result<Self> {
        Ok(Self { lease, view, cgroup: Cgroup::create(&dev::allowed(lease))?, worker, images })
    }

    fn listed_gpus(&self) -> impl Iterator<Item = (String, Option<u32>)> {
        let gpus = self.lease.gpus.iter().flat_map(|it| it.bus_ids.iter().zip(it.filter.gpus()));
        gpus.map(|(bus_id, gpu)| {
            (bus_id.to_string(), (gpu.seen_minor != gpu.minor).then_some(gpu.seen_minor))
        })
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
        // The host's value counts the host's GPUs, while CUDA here counts the lease's from 0.
        command.env_remove("CUDA_VISIBLE_DEVICES");
        dev::cover(self.lease)?;
        kernel_files::cover_proc()?;
        hide_other_gpus("/proc".as_ref(), self.listed_gpus())?;
        add_preload().context("cannot add the preload")?;
        // CRIU cannot work under a filter.
        if self.images.is_some() {
            return Ok(());
        }

        install_profile(self.worker.map(|worker| (self.lease, worker)))?;
        process::before_exec(command, self.cgroup.joiner()?);
        process::before_exec(command, privileges::drop_to_default);
        Ok(())
    }

    fn adopt(&self) -> Result<Option<Pid>> {
        let Some((images, worker)) = self.images.zip(self.worker) else { return Ok(None) };
        let filter = seccomp::Program::new(&profile::rules(Some(self.lease)), profile::OTHER_ABIS);
        let job = images
            .restore(self.cgroup.joiner()?, &filter, |listener| worker.listen_to(listener))?;
        install_profile(None)?;
        Ok(Some(job))
    }

    fn clean_up(&self) {
        self.cgroup.remove();
    }
}

/// Filters this process, and with a lease has its worker answer the trapped calls.
pub(crate) fn install_profile(trapped: Option<(&Lease, &Worker)>) -> Result<()> {
    let (lease, worker) = trapped.unzip();
    let listener = seccomp::install(&profile::rules(lease), profile::OTHER_ABIS)?;
    worker.zip(listener).map_or(Ok(()), |(worker, listener)| worker.listen_to(&listener))
}

/// Fails unless a container's devices can be limited here.
pub(crate) fn try_device_rules() -> Result<()> {
    Cgroup::create(&[]).map(drop)
}

/// A file in `/etc` reaches even a process that clears its environment.
fn add_preload() -> Result<()> {
    let list =
        [fs::read(PRELOAD_LIST).unwrap_or_default(), format!("\n{PRELOAD_PATH}\n").into_bytes()]
            .concat();
    mounts::shadow("/etc", &["ld.so.preload"])?;
    for (path, bytes) in [(PRELOAD_PATH, PRELOAD), (PRELOAD_LIST, &list)] {
        fs::write(path, bytes)?;
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o444))?;
    }
    // A new file there would vanish with the lease; failing is kinder.
    Ok(rustix::mount::mount_remount("/etc", rustix::mount::MountFlags::RDONLY, "")?)
}
