//! `sysfsd run`: a command with the view as its `/sys`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use launch::mounts::{self, Detached};
use launch::seccomp::{self, Action};
use launch::{Job, Sandbox};

use crate::fs::{Mounts, View, readers};

const INFINIBAND: &str = "/dev/infiniband";

pub(super) fn run(view: View, command: &[OsString]) -> Result<u8> {
    let nodes = readers::node_names(view.tree());
    mounts::gain_right_to_mount()?;
    let (mounts, server) = view.connect()?;
    let (job, server) = Job::start(command, &ViewSandbox { mounts, nodes }, server)?;
    let _sessions = server.start()?;
    job.wait()
}

struct ViewSandbox {
    mounts: Mounts,
    nodes: Vec<String>,
}

impl Sandbox for ViewSandbox {
    const PID_NAMESPACE: bool = false;

    fn enter(&self, command: &mut Command) -> Result<()> {
        self.mounts.cover_sys(Detached::copy_if_present("/sys/fs/cgroup")?, command)?;
        self.cover_infiniband()?;
        seccomp::install(&[readers::refuse_rdma_netlink()], Action::Allow).map(drop)
    }
}

impl ViewSandbox {
    /// libibverbs lists a device only if its node exists. This host's devices get their real
    /// nodes; another machine's get empty files.
    fn cover_infiniband(&self) -> Result<()> {
        let dir = Path::new(INFINIBAND);
        let mut nodes = Vec::new();
        for path in self.nodes.iter().map(|name| dir.join(name)) {
            if !self.mounts.is_this_host() {
                nodes.push((None, path));
            } else if let Some(real) = Detached::copy_if_present(&path)? {
                nodes.push((Some(real), path));
            }
        }

        if dir.is_dir() {
            Detached::tmpfs()?.attach(dir)?;
        } else if !nodes.is_empty() {
            let host = Detached::copy_of("/dev")?;
            mounts::shadow("/dev", &["ptmx", "infiniband"])?;
            // ptmx works only in the mount that also holds `pts`.
            host.attach_new("/dev/.host")?;
            symlink(".host/ptmx", "/dev/ptmx")?;
            fs::create_dir(dir)?;
        }
        for (real, path) in nodes {
            match real {
                Some(real) => real.attach_new(path)?,
                None => drop(File::create(path)?),
            }
        }
        Ok(())
    }
}
