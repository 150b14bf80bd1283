//! `sysfsd nccl`: real NCCL, with the view as its `/sys`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use launch::mounts::{self, Detached};
use launch::{Job, Sandbox};
use nccl::{NcclRun, Outcome};
use serde::Serialize;
use topology::survey::Survey;
use topology::{Finding, Machine};

use super::check;
use crate::fs::{Mounts, View};
use crate::report;

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct Options {
    /// A libnccl_static.a, or a directory that holds one; by default, an installed one
    #[arg(long, value_name = "PATH", env = "GPUGATE_NCCL")]
    nccl: Option<PathBuf>,
    /// How many copies of the machine take part. With 1, NCCL uses no NIC
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..=16))]
    nodes: u32,
    /// Write NCCL's dump of the topology
    #[arg(long, value_name = "FILE", env = "NCCL_TOPO_DUMP_FILE")]
    topo_out: Option<PathBuf>,
    /// Write NCCL's dump of its rings and trees
    #[arg(long, value_name = "FILE", env = "NCCL_GRAPH_DUMP_FILE")]
    graph_out: Option<PathBuf>,
    /// Write NCCL's log. NCCL_DEBUG=INFO prints it to standard error
    #[arg(long, value_name = "FILE", env = "NCCL_DEBUG_FILE")]
    log: Option<PathBuf>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..1_000_000))]
    timeout: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    findings: &'a [Finding],
    assumed: &'a [String],
}

pub(super) fn run(source: &Path, machine: Machine, options: &Options) -> Result<u8> {
    let survey = Survey::of(&machine.snapshot, false);
    let mut findings = machine.check_as_served(&survey);
    check::allow_for_topo_file(&mut findings, &survey);
    let run = NcclRun::new(&survey, options.nodes, options.timeout)
        .with_context(|| source.display().to_string())?;
    let program = nccl::link(&nccl::find(options.nccl.as_deref())?)?;

    mounts::gain_right_to_mount()?;
    let (mounts, server) = View::new(machine).connect()?;
    let (job, server) = Job::start(&run.argv(&program), &Cluster { mounts, run: &run }, server)?;
    let _sessions = server.start()?;
    let status = std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let (run, start) = (&run, Instant::now());
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                tracing::info!("{} s: {}", start.elapsed().as_secs(), run.progress());
            }
        });
        let status = job.wait();
        drop(running);
        status
    })?;

    // A run that failed may still have left what explains it.
    let log = run.log();
    let is_verbose = std::env::var("NCCL_DEBUG")
        .is_ok_and(|level| ["INFO", "TRACE"].contains(&level.to_uppercase().as_str()));
    if is_verbose && options.log.is_none() {
        log.lines().for_each(|line| tracing::info!("{line}"));
    }
    let files = [
        (&options.topo_out, run.topology()),
        (&options.graph_out, run.graph()),
        (&options.log, Some(log)),
    ];
    for (file, text) in files {
        if let Some((file, text)) = file.as_ref().zip(text) {
            report::write(file, &text)?;
        }
    }
    if status > 128 {
        return Ok(status);
    }
    let outcome = run.outcome(status).inspect_err(|_| {
        findings.iter().for_each(|finding| tracing::warn!("{}: {}", finding.code, finding.cause));
    })?;
    let assumed = [survey.assumed, run.assumed.clone()].concat();
    report::print(&match options.json {
        true => {
            report::json(&Report { outcome: &outcome, findings: &findings, assumed: &assumed })?
        }
        false => report::graphs::describe(&outcome, &findings, &assumed),
    })?;
    Ok(0)
}

/// The pretend nodes talk over a loopback, and share a `/dev/shm`, that are theirs alone.
struct Cluster<'a> {
    mounts: Mounts,
    run: &'a NcclRun,
}

impl Sandbox for Cluster<'_> {
    const PID_NAMESPACE: bool = false;

    fn enter(&self, command: &mut Command) -> Result<()> {
        self.mounts.cover_sys(None, command)?;
        if !std::env::temp_dir().starts_with("/dev/shm") {
            Detached::tmpfs()?.attach("/dev/shm")?;
        }
        launch::network::enter_private_namespace()?;
        self.run.prepare(command);
        Ok(())
    }
}
