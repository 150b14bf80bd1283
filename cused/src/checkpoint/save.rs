//! `cused lease save`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use launch::procfs::Task;

use super::criu::Dump;
use super::reattach;
use super::running::{self, Running};
use crate::families;

#[derive(Args)]
pub(crate) struct SaveOptions {
    /// A `cused run`, or any process of its job
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// The manifest to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Have CRIU dump the job into this directory too, which ends the job
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// Let the job go on after the dump
    #[arg(long, requires = "images")]
    leave_running: bool,
    /// One more argument for `criu dump`, such as --tcp-established; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "images")]
    criu: Vec<String>,
}

pub(crate) fn save(options: &SaveOptions) -> Result<u8> {
    save_on(std::env::consts::ARCH, options)
}

fn save_on(arch: &str, options: &SaveOptions) -> Result<u8> {
    if options.images.is_some() {
        reattach::require_support(arch).context("--images is refused, and the job goes on")?;
    }
    ensure!(nix::unistd::geteuid().is_root(), "cused lease save needs root, to look at the job");
    let mut lease = Running::find(options.pid)?;
    let holders: Vec<String> =
        lease.processes.iter().filter_map(|&process| held_devices(process)).collect();
    ensure!(
        holders.is_empty(),
        "{}; no device may be open at a save: run `cuda-checkpoint --toggle --pid PID` on each process \
         with a GPU first, and have the job close its NICs",
        holders.join("; ")
    );

    let dump = options.images.as_deref().map(|dir| Dump::prepare(dir, &lease)).transpose()?;
    lease.manifest.job = dump.as_ref().map(Dump::record);
    let Some(dump) = dump else { return Ok(lease.manifest.save(&options.output).map(|()| 0)?) };
    // In this order, a failure costs neither the job nor an earlier manifest.
    dump.run(options.leave_running, &options.criu)?;
    lease.manifest.save(&options.output).inspect_err(|_| dump.take_back(&lease))?;
    if !options.leave_running {
        dump.end_job()?;
    }
    Ok(0)
}

/// The devices that a process has open or mapped, if any.
fn held_devices(process: Task) -> Option<String> {
    let maps = process.text("maps");
    let mapped = maps.lines().filter_map(|line| line.split_whitespace().nth(5)).map(str::to_owned);
    let files = running::files(process).map(|file| file.1).chain(mapped);
    let prefixes = || families::ALL.iter().flat_map(|family| family.open_file_prefixes());
    let held: BTreeSet<String> =
        files.filter(|file| prefixes().any(|start| file.starts_with(start))).collect();
    (!held.is_empty()).then(|| {
        let (name, inside) = (process.text("comm"), process.inner("NSpid").unwrap_or(0));
        format!(
            "process {} ({}; {inside} in the lease) holds {}",
            process.0,
            name.trim_end(),
            Vec::from_iter(held).join(", ")
        )
    })
}

#[test]
fn a_dump_that_could_not_be_restored_is_refused_before_the_job_is_touched() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = |images: Option<PathBuf>| {
        let output = dir.path().join("manifest.json");
        let options =
            SaveOptions { pid: 1, output, images, leave_running: false, criu: Vec::new() };
        format!("{:#}", save_on("aarch64", &options).unwrap_err())
    };
    assert!(refusal(Some(dir.path().join("images"))).contains("only on x86-64 so far"));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    // A manifest alone is of use on any architecture.
    assert!(!refusal(None).contains("x86-64"));
}
