//! A process that is not this one's child, known beyond any reuse of its pid.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use launch::procfs::Task;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

/// For a killed worker to end. Freeing a GPU's memory takes a while.
const PATIENCE_SECONDS: i64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Process {
    pub(super) pid: i32,
    /// In clock ticks since that boot.
    started: u64,
    boot: String,
}

/// A failure is not remembered, as it may be for want of a descriptor.
fn boot() -> Option<&'static String> {
    static ID: OnceLock<String> = OnceLock::new();
    ID.get().or_else(|| {
        let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(ID.get_or_init(|| text.trim().to_owned()))
    })
}

fn ends_within(pidfd: &OwnedFd, seconds: i64) -> bool {
    let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
    let wait = || poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&timeout));
    rustix::io::retry_on_intr(wait) == Ok(1)
}

impl Process {
    /// The one that has this pid now.
    pub(super) fn find(pid: i32) -> Option<Self> {
        let started = Task(pid).started()?;
        Some(Self { pid, started, boot: boot()?.clone() })
    }

    fn open(&self) -> Option<OwnedFd> {
        let pid = Pid::from_raw(self.pid.max(0))?;
        pidfd_open(pid, PidfdFlags::empty())
            .ok()
            .filter(|_| Self::find(self.pid).as_ref() == Some(self))
    }

    pub(super) fn is_alive(&self) -> bool {
        self.open().is_some_and(|pidfd| !ends_within(&pidfd, 0))
    }

    /// A tracer's stops do not count, as `strace` makes one at each call.
    pub(super) fn is_stopped(&self) -> bool {
        Task(self.pid).state() == Some('T')
    }

    pub(super) fn is_of_this_boot(&self) -> bool {
        boot() == Some(&self.boot)
    }

    /// Returns once its files are closed.
    pub(super) fn kill(&self) -> Result<()> {
        let Some(pidfd) = self.open() else { return Ok(()) };
        let _ = pidfd_send_signal(&pidfd, Signal::KILL);
        ensure!(
            ends_within(&pidfd, PATIENCE_SECONDS),
            "the worker, process {}, is stuck in a driver",
            self.pid
        );
        Ok(())
    }
}

#[test]
fn a_zombie_and_a_reused_pid_are_not_alive() {
    let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let process = Process::find(child.id().cast_signed()).unwrap();
    let earlier = Process { started: process.started - 1, ..process.clone() };
    earlier.kill().unwrap();
    assert!(process.is_alive() && !earlier.is_alive());
    process.kill().unwrap();
    assert!(!process.is_alive());
    child.wait().unwrap();
}
