//! A running lease, as `/proc` shows it from outside.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use launch::procfs::Task;
use rustix::fs::{MemfdFlags, memfd_create};
use topology::remap::Manifest;

const MANIFEST: &str = "gpugate-manifest";

/// Lets `cused lease save` find the manifest, for as long as the supervisor holds the file.
pub(crate) fn publish(manifest: &Manifest) -> Result<File> {
    let mut file =
        File::from(memfd_create(MANIFEST, MemfdFlags::CLOEXEC).context("cannot make a memfd")?);
    file.write_all(manifest.to_json()?.as_bytes())?;
    Ok(file)
}

/// Each of a process's descriptors, with what its link says.
pub(super) fn files(process: Task) -> impl Iterator<Item = (i32, String)> {
    process.descriptors().filter_map(move |fd| Some((fd, process.link(&format!("fd/{fd}"))?)))
}

fn pid_namespace(process: Task) -> Option<String> {
    process.link("ns/pid")
}

fn own_pid_namespace() -> Option<String> {
    pid_namespace(Task(std::process::id().cast_signed()))
}

/// The text of the manifest that a process holds, if it is a `cused run`.
fn published(process: Task) -> Option<String> {
    // Anyone can name a memfd so, and a job's root is root too.
    let is_ours = pid_namespace(process) == own_pid_namespace()
        && process.path("").metadata().is_ok_and(|dir| dir.uid() == 0);
    let link = format!("/memfd:{MANIFEST} (deleted)");
    let (fd, _) = is_ours.then(|| files(process))?.find(|file| file.1 == link)?;
    Some(process.text(&format!("fd/{fd}")))
}

/// Each `cused run` that this process can see, with its manifest.
pub(crate) fn running_jobs() -> Vec<(Task, Manifest)> {
    let named = Task::all().filter(|process| process.text("comm") == "cused\n");
    named.filter_map(|it| Some((it, Manifest::from_json(&published(it)?).ok()?))).collect()
}

pub(super) struct Running {
    pub(super) manifest: Manifest,
    pub(super) keeper: Task,
    /// All of the job's.
    pub(super) processes: Vec<Task>,
}

impl Running {
    /// The lease of a `cused run`, or of any process of its job.
    pub(super) fn find(pid: i32) -> Result<Self> {
        let own = own_pid_namespace();
        let mut ancestors = std::iter::successors(Some(Task(pid)), |process| process.parent());
        let found = ancestors.find_map(|process| Some((process, published(process)?)));
        let Some((supervisor, text)) = found else {
            bail!("process {pid} is neither a `cused run` nor part of its job");
        };
        let manifest = Manifest::from_json(&text)?;
        let keeper = Task::all()
            .find(|&child| child.parent() == Some(supervisor) && pid_namespace(child) != own);
        let keeper = keeper
            .with_context(|| format!("the job of process {pid} has not started, or has ended"))?;
        let inside = pid_namespace(keeper);
        let processes =
            Task::all().filter(|&process| process != keeper && pid_namespace(process) == inside);
        Ok(Self { manifest, keeper, processes: processes.collect() })
    }
}
