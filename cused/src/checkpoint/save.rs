//! `cused lease save`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use service::Name;
use service::config::{Config, ConfigOption};
use service::control::cused::{LeaseRequest, ask};
use topology::remap::Manifest;

use super::criu::Dump;
use super::cuda::{self, LIBCUDA, Suspended};
use super::dump_record::DumpRecord;
use super::reattach;
use super::running::Running;

#[derive(Args)]
pub(crate) struct SaveOptions {
    /// A lease of `cused serve`. Its containers are dumped by their engine, as by `podman container checkpoint`
    #[arg(required_unless_present = "pid", conflicts_with_all = ["pid", "images"])]
    name: Option<Name>,
    /// A `cused run`, or any process of its job
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// The manifest to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Have CRIU dump the job into this directory too, with its GPU state. That ends the job
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// Let the job go on after the dump
    #[arg(long, requires = "images")]
    leave_running: bool,
    /// One more argument for `criu dump`, such as --tcp-established; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "images")]
    criu: Vec<String>,
    #[command(flatten)]
    config: ConfigOption,
}

pub(crate) fn save(options: &SaveOptions) -> Result<u8> {
    match &options.name {
        Some(name) => manifest_of_served(&options.config.load()?, name)?.save(&options.output)?,
        None => return save_on(std::env::consts::ARCH, options),
    }
    Ok(0)
}

fn save_on(arch: &str, options: &SaveOptions) -> Result<u8> {
    if options.images.is_some() {
        reattach::require_support(arch).context("--images is refused, and the job goes on")?;
    }
    ensure!(nix::unistd::geteuid().is_root(), "cused lease save needs root, to look at the job");
    let mut lease = Running::find(options.pid.context("name a lease, or a process with --pid")?)?;
    let Some(dir) = &options.images else {
        cuda::require_no_device(&lease.processes)?;
        return Ok(lease.manifest.save(&options.output).map(|()| 0)?);
    };
    let dump = Dump::prepare(dir, &lease)?;
    lease.manifest.job = Some(dump.record());
    // A save that was cut short would leave the job without its GPUs.
    launch::process::hold_signals()?;
    let suspended = Suspended::new(LIBCUDA.as_ref(), &lease.processes)?;
    DumpRecord { cuda_pids: suspended.pids(), container: None }.save(dir)?;
    // In this order, a failure costs neither the job nor an earlier manifest.
    dump.run(options.leave_running, &options.criu)?;
    lease.manifest.save(&options.output).inspect_err(|_| dump.take_back(&lease))?;
    if options.leave_running {
        return suspended.resume().map(|()| 0);
    }
    suspended.forget();
    dump.end_job().map(|()| 0)
}

/// The manifest of a lease of `cused serve`.
pub(crate) fn manifest_of_served(config: &Config, name: &Name) -> Result<Manifest> {
    let text: String = ask(config, &LeaseRequest::Save { name: name.clone() })?;
    Ok(Manifest::from_json(&text)?)
}

#[test]
fn a_dump_that_could_not_be_restored_is_refused_before_the_job_is_touched() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = |images: Option<PathBuf>| {
        let output = dir.path().join("manifest.json");
        let (name, leave_running, criu, config) = Default::default();
        let options =
            SaveOptions { name, pid: Some(1), output, images, leave_running, criu, config };
        format!("{:#}", save_on("aarch64", &options).unwrap_err())
    };
    assert!(refusal(Some(dir.path().join("images"))).contains("only on x86-64 so far"));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    // A manifest alone is of use on any architecture.
    assert!(!refusal(None).contains("x86-64"));
}
