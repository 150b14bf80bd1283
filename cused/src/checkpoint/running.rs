//! A running lease, as `/proc` shows it from outside.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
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

/// A process, by its pid in the namespace of this `/proc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Process(pub(super) i32);

fn numbered(dir: &Path) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

impl Process {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        numbered(Path::new("/proc")).map(Self)
    }

    pub(super) fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub(super) fn text(self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The value in a line of `status`, or of a file like it.
    pub(super) fn field(self, file: &str, name: &str) -> Option<String> {
        let text = self.text(file);
        text.lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
    }

    /// An id of `status` as its innermost pid namespace has it.
    pub(super) fn inner(self, name: &str) -> Option<u32> {
        self.field("status", name)?.split_whitespace().last()?.parse().ok()
    }

    pub(super) fn parent(self) -> Option<Self> {
        self.field("status", "PPid")?.parse().ok().filter(|&pid| pid > 0).map(Self)
    }

    pub(super) fn is_zombie(self) -> bool {
        self.field("status", "State").is_none_or(|state| state.starts_with('Z'))
    }

    pub(super) fn threads(self) -> impl Iterator<Item = Self> {
        numbered(&self.path("task")).map(Self)
    }

    /// Each descriptor, with what its link says.
    pub(super) fn files(self) -> impl Iterator<Item = (i32, String)> {
        numbered(&self.path("fd")).filter_map(move |fd| {
            Some((
                fd,
                fs::read_link(self.path(&format!("fd/{fd}"))).ok()?.to_string_lossy().into_owned(),
            ))
        })
    }

    fn pid_namespace(self) -> Option<PathBuf> {
        fs::read_link(self.path("ns/pid")).ok()
    }
}

pub(super) struct Running {
    pub(super) manifest: Manifest,
    pub(super) keeper: Process,
    /// All of the job's.
    pub(super) processes: Vec<Process>,
}

impl Running {
    /// The lease of a `cused run`, or of any process of its job.
    pub(super) fn find(pid: i32) -> Result<Self> {
        let own = fs::read_link("/proc/self/ns/pid").ok();
        // Anyone can name a memfd so, and a job's root is root too.
        let is_ours = |process: &Process| {
            process.pid_namespace() == own
                && process.path("").metadata().is_ok_and(|dir| dir.uid() == 0)
        };
        let link = format!("/memfd:{MANIFEST} (deleted)");
        let mut ancestors =
            std::iter::successors(Some(Process(pid)), |process| process.parent()).filter(is_ours);
        let found = ancestors
            .find_map(|process| Some((process, process.files().find(|file| file.1 == link)?.0)));
        let Some((supervisor, fd)) = found else {
            bail!("process {pid} is neither a `cused run` nor part of its job");
        };
        let manifest = Manifest::from_json(&supervisor.text(&format!("fd/{fd}")))?;
        let keeper = Process::all()
            .find(|child| child.parent() == Some(supervisor) && child.pid_namespace() != own);
        let keeper = keeper
            .with_context(|| format!("the job of process {pid} has not started, or has ended"))?;
        let inside = keeper.pid_namespace();
        let processes = Process::all()
            .filter(|&process| process != keeper && process.pid_namespace() == inside);
        Ok(Self { manifest, keeper, processes: processes.collect() })
    }
}
