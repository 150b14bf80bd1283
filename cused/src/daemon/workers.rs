//! Starting workers, and giving their nodes numbers.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use service::config::Config;
use service::{Name, records, systemd, wire};

use super::cgroups;
use super::process::Process;
use super::record::Helper;
use crate::families::HelperOrder;
use crate::transport::cuse::Numbering;
use crate::worker::{Order, Report, Started};

/// A GPU without persistence mode takes seconds to open.
const PATIENCE: Duration = Duration::from_secs(120);
const MINORS: std::ops::Range<u32> = Numbering::SERVED;

pub(super) fn sockets(config: &Config) -> PathBuf {
    config.run_dir.join("workers")
}

pub(super) fn socket(config: &Config, name: &Name) -> PathBuf {
    sockets(config).join(name.as_str())
}

/// The first of `count` minors. Minors are handed out in turn, so that a dead worker's are not
/// reused soon.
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
        let (mut child, socket) = service::spawn_self("cused", "worker")?;
        let process = Process::find(child.id().cast_signed());
        if let Err(error) = cgroups::enter(config, &order.name, child.id()) {
            tracing::warn!("lease {}: its worker has no limits: {error:#}", order.name);
        }
        let sent = wire::send(&socket, order, &[listener.as_fd()]);
        let report = sent.and_then(|()| await_report(&mut child, &socket, PATIENCE));
        children.push(child);
        Ok(Self {
            report: report?,
            process: process.context("the worker is not in /proc")?,
            socket,
        })
    }

    pub(super) fn helpers(&self) -> Vec<Helper> {
        let helper = |(pid, order): &(i32, HelperOrder)| {
            Some(Helper { process: Process::find(*pid)?, order: order.clone() })
        };
        self.report.helpers.iter().filter_map(helper).collect()
    }

    pub(super) fn go(self) -> Result<()> {
        wire::send(&self.socket, &"go", &[]).context("the worker has ended")
    }
}

/// Kills a worker that does not report in time, as it would keep its nodes and GPUs for good.
fn await_report(worker: &mut Child, socket: &UnixStream, patience: Duration) -> Result<Report> {
    socket.set_read_timeout(Some(patience))?;
    let reply = wire::receive::<Started>(socket).inspect_err(|_| _ = worker.kill());
    let (started, _) = reply.context("the worker hangs")?.context("the worker has ended")?;
    started.map_err(|(code, cause)| code.error(cause))
}

#[test]
fn a_worker_that_hangs_while_it_starts_is_killed() {
    use std::os::unix::process::ExitStatusExt;

    let (ours, _theirs) = UnixStream::pair().unwrap();
    let mut worker = std::process::Command::new("sleep").arg("20").spawn().unwrap();
    let error = await_report(&mut worker, &ours, Duration::from_millis(10)).err().unwrap();
    assert_eq!(error.to_string(), "the worker hangs");
    assert_eq!(worker.wait().unwrap().signal(), Some(libc::SIGKILL));
}
