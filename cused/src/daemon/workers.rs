//! Starting workers, and giving their nodes numbers.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use service::config::Config;
use service::{Name, records, systemd, wire};

use super::process::Process;
use crate::worker::{Order, Report};

/// A GPU without persistence mode takes seconds to open.
const PATIENCE: Duration = Duration::from_secs(120);
/// Those below are for `cused run`, which takes the lowest that is free.
const MINORS: std::ops::Range<u32> = 1 << 12..1 << 20;

pub(super) fn sockets(config: &Config) -> PathBuf {
    config.run_dir.join("workers")
}

pub(super) fn socket(config: &Config, name: &Name) -> PathBuf {
    sockets(config).join(name.as_str())
}

/// The first of `count` minors. They are handed out in turn: a container whose worker has died may
/// still open its old numbers, and must not find another lease there.
pub(super) fn take_minors(
    config: &Config,
    count: u32,
    is_taken: impl Fn(u32) -> bool,
) -> Result<u32> {
    let file = config.run_dir.join("next-minor");
    let kept = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok());
    let anywhere = || u32::try_from(records::now() % u64::from(MINORS.end)).unwrap_or_default();
    let next = kept.unwrap_or_else(anywhere).clamp(MINORS.start, MINORS.end);
    let fits =
        |&first: &u32| (first..first + count).all(|it| MINORS.contains(&it) && !is_taken(it));
    let first = (next..MINORS.end).chain(MINORS).find(fits).context("no minor is free")?;
    topology::save(&file, format!("{}\n", first + count).as_bytes())?;
    Ok(first)
}

/// A worker that has its nodes, and ends unless it is told to go.
pub(super) struct Starting {
    pub(super) process: Process,
    pub(super) report: Report,
    socket: UnixStream,
}

impl Starting {
    /// The new process is added to `children`, to be reaped.
    pub(super) fn new(config: &Config, order: &Order, children: &mut Vec<Child>) -> Result<Self> {
        let listener = systemd::bind(&socket(config, &order.name))?;
        let (child, socket) = service::spawn_self("cused", "worker")?;
        let process = Process::find(child.id().cast_signed());
        children.push(child);
        let process = process.context("the worker is not in /proc")?;
        socket.set_read_timeout(Some(PATIENCE))?;
        wire::send(&socket, order, &[listener.as_fd()])?;
        let reply = wire::receive::<Result<Report, String>>(&socket).context("the worker hangs")?;
        let report = reply.context("the worker has ended")?.0.map_err(|cause| anyhow!(cause))?;
        Ok(Self { process, report, socket })
    }

    pub(super) fn go(self) -> Result<()> {
        wire::send(&self.socket, &"go", &[]).context("the worker has ended")
    }
}
