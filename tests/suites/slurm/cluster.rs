//! The cluster, and jobs on it.

use std::fs;
use std::sync::Once;

use integration::guest::AS_NOBODY;
use integration::{Ran, sh, wait_until};

/// Prints the first digit of each GPU's UUID, which is its minor plus one.
pub(crate) const GPUS: &str = r"nvidia-smi -L | sed 's/.*GPU-\(.\).*/GPU-\1/'";
pub(crate) const NICS: &str = "ibv_devinfo | sed -n 's/^hca_id:.//p'";
/// Both ends of an exchange. It prints `20 iters`.
pub(crate) const TRAFFIC: &str = "ibv_rc_pingpong -e -g 1 -n 20 >/dev/null &
    until grep -q ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $!; sleep 0.1; done
    ibv_rc_pingpong -e -g 1 -n 20 127.0.0.1 | grep -o '20 iters'; wait $!";

/// Starts the cluster if need be, and waits until it has no job.
pub(crate) fn idle() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        sh(concat!(env!("CARGO_MANIFEST_DIR"), "/suites/slurm/start")).ok();
        eprint!("{}", sh("slurmd -V").ok());
    });
    wait_until("the node is idle", || {
        sh("for unit in controller node; do systemctl is-active $unit || ! journalctl -n 20 -u $unit; done").ok();
        sh("scancel --partition all; sinfo -h -o %t").stdout == "idle\n"
    });
}

/// A file that any user may run, with this script in it.
pub(crate) fn script(name: &str, text: &str) -> String {
    let file = format!("/tmp/{name}");
    fs::write(&file, format!("#!/bin/sh -e\n{text}\n")).unwrap();
    sh(&format!("chmod 755 {file}")).ok();
    file
}

/// The command line that runs `command` as a user who is not root.
pub(crate) fn as_user(command: &str) -> String {
    format!("cd /tmp; HOME=/tmp exec {AS_NOBODY} {command}")
}

#[track_caller]
pub(crate) fn srun(options: &str, text: &str) -> Ran {
    sh(&as_user(&format!("srun --quiet {options} {}", script("task", text))))
}

pub(crate) fn leases() -> Vec<serde_json::Value> {
    serde_json::from_str(&sh("cused lease list --json").ok()).unwrap()
}

/// A change to the node, which is undone when this is dropped.
pub(crate) struct Change(String);

impl Change {
    pub(crate) fn new(change: &str, undo: &str) -> Self {
        idle();
        let it = Self(undo.to_owned());
        sh(change).ok();
        it
    }

    /// Adds a line to gpugate's section `slurm`.
    pub(crate) fn setting(line: &str) -> Self {
        let file = "/etc/gpugate/config.yaml";
        Self::new(
            &format!("sed -i.saved 's|^slurm:|&\\n  {line}|' {file}"),
            &format!("mv {file}.saved {file}"),
        )
    }

    /// Runs `edit` in Slurm's directory, and restarts Slurm.
    pub(crate) fn of_slurm(edit: &str) -> Self {
        let restart = "systemctl stop node controller; rm -f /run/slurm/controller/node_state*
                       systemctl start controller node";
        let it = Self::new(
            &format!("cp -a /etc/slurm /etc/slurm.saved; cd /etc/slurm; {edit}; {restart}"),
            &format!("rm -r /etc/slurm; mv /etc/slurm.saved /etc/slurm; {restart}"),
        );
        idle();
        it
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                sh(
                    "journalctl -n 30 -o cat -u controller -u cused; tail -n 30 /run/slurm/node.log"
                )
                .stdout
            );
        }
        sh(&self.0);
    }
}
