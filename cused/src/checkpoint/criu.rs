//! CRIU, run inside the lease's namespaces.
//!
//! From there it sees no namespace to dump, and so neither the FUSE `/sys` nor the device nodes.
//! It finds the job's files by their paths, in whichever lease it restores the job into.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use launch::process::before_exec;
use launch::procfs::Task;
use launch::seccomp::Program;
use nix::sched::{CloneFlags, setns};
use nix::unistd::Pid;
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces};
use topology::remap::{JobRecord, Manifest};

use super::cuda::{self, LIBCUDA};
use super::dump_record::DumpRecord;
use super::reattach::{self, reattach};
use super::running::Running;
use crate::sys::libcuda::GpuPair;

/// More than CRIU starts while it probes the kernel.
const SPARE_PIDS: u32 = 200;
const PTY_MAJOR: u32 = 136;

fn criu(action: &str, dir: &Path) -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places =
        std::env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin"].map(PathBuf::from));
    let program = places.find_map(|dir| dir.join("criu").canonicalize().ok());
    let mut command =
        Command::new(program.context("CRIU is not installed; install the package criu")?);
    command.arg(action).arg("--images-dir").arg(dir).arg(format!("--log-file={action}.log"));
    // The job must land in the new lease's cgroup, which has the device rules.
    command.args(["-v2", "--manage-cgroups=ignore", "--no-default-config"]);
    Ok(command)
}

/// The last errors in a log of CRIU's. The first ones come from its probes of the kernel.
pub(crate) fn last_errors(log: &str) -> Option<String> {
    let errors: Vec<&str> = log.lines().filter(|line| line.contains("Error")).collect();
    (!errors.is_empty()).then(|| errors[errors.len().saturating_sub(4)..].join("; "))
}

fn run(mut command: Command, action: &str, dir: &Path) -> Result<()> {
    let log = dir.join(format!("{action}.log"));
    let _ = fs::remove_file(&log);
    let output = command.stdin(Stdio::null()).output().context("cannot run criu")?;
    let said = [fs::read(&log).unwrap_or_default(), output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    let cause = last_errors(&said).unwrap_or_else(|| said.lines().take(1).collect());
    ensure!(output.status.success(), "criu {action} failed: {cause}; its log is {}", log.display());
    Ok(())
}

fn absolute(dir: &Path) -> Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    let is_own = ["/dev", "/etc", "/proc", "/sys"].iter().any(|top| dir.starts_with(top))
        && !dir.starts_with("/dev/shm");
    ensure!(
        !is_own,
        "{}: a lease has a directory of its own there; keep the images elsewhere",
        dir.display()
    );
    Ok(dir)
}

fn pidfd(process: Task) -> Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(process.0).context("there is no such process")?;
    pidfd_open(pid, PidfdFlags::empty()).context("the job has ended")
}

/// A job that CRIU can dump.
pub(super) struct Dump {
    dir: PathBuf,
    keeper: OwnedFd,
    root: OwnedFd,
    root_pid: u32,
    record: JobRecord,
}

impl Dump {
    pub(super) fn prepare(dir: &Path, lease: &Running) -> Result<Self> {
        let dir = absolute(dir)?;
        criu("dump", &dir)?;
        let roots: Vec<Task> = lease
            .processes
            .iter()
            .copied()
            .filter(|process| process.parent() == Some(lease.keeper))
            .collect();
        let [root] = roots[..] else {
            let pids: Vec<String> = roots.iter().map(|root| root.0.to_string()).collect();
            bail!(
                "CRIU dumps one tree of processes, and the job is {}, with the roots {}; start it under a subreaper such as `tini -s`",
                roots.len(),
                pids.join(", ")
            );
        };
        let root_pid = root.inner("NSpid").context("the job has ended")?;
        ensure!(
            root.inner("NSsid") == Some(root_pid),
            "the job is in the session of whoever started it, which CRIU cannot dump; start it as `cused run ... -- setsid CMD`"
        );

        let threads = lease.processes.iter().flat_map(|process| process.threads());
        let used: BTreeSet<u32> = threads.filter_map(|thread| thread.inner("NSpid")).collect();
        let spare_pid = used
            .iter()
            .map(|pid| pid + 1)
            .find(|&first| used.range(first..first + SPARE_PIDS).next().is_none());
        let record = JobRecord {
            streams: [0, 1, 2].map(|fd| stream(root, fd)),
            spare_pid: spare_pid.unwrap_or(root_pid + 1),
        };

        // The images hold all of the job's memory.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .with_context(|| format!("cannot make {}", dir.display()))?;
        ensure!(
            !dir.join("inventory.img").exists(),
            "{}: holds an earlier dump; name another directory",
            dir.display()
        );
        Ok(Self { dir, keeper: pidfd(lease.keeper)?, root: pidfd(root)?, root_pid, record })
    }

    pub(super) fn record(&self) -> JobRecord {
        self.record.clone()
    }

    /// Leaves the job running or stopped.
    pub(super) fn run(&self, leave_running: bool, extra: &[String]) -> Result<()> {
        let mut command = criu("dump", &self.dir)?;
        command.arg(format!("--tree={}", self.root_pid));
        for name in self.record.streams.iter().flatten().collect::<BTreeSet<_>>() {
            if let Some(inode) = name.strip_prefix("socket:") {
                command.arg(format!("--external=unix{inode}"));
            } else if !name.starts_with("pipe:") {
                command.arg(format!("--external={name}"));
            }
        }
        // If CRIU killed the job, the namespace would end, and CRIU with it.
        command.arg(if leave_running { "--leave-running" } else { "--leave-stopped" }).args(extra);
        let own_pids = File::open("/proc/self/ns/pid")?;
        // A pid namespace is entered only by one's children.
        move_into_thread_name_spaces(self.keeper.as_fd(), Namespaces::PROCESS_ID)
            .context("cannot enter the lease")?;
        let keeper = self.keeper.try_clone()?;
        let namespaces = Namespaces::MOUNT | Namespaces::INTER_PROCESS_COMMUNICATION;
        before_exec(&mut command, move || {
            Ok(move_into_thread_name_spaces(keeper.as_fd(), namespaces)?)
        });
        let dumped = run(command, "dump", &self.dir);
        // Until then this process could start no thread.
        setns(own_pids, CloneFlags::CLONE_NEWPID)?;
        dumped
    }

    pub(super) fn end_job(&self) -> Result<()> {
        Ok(pidfd_send_signal(&self.root, Signal::KILL)?)
    }

    /// Lets the job go on as if it had never been dumped.
    pub(super) fn take_back(&self, lease: &Running) {
        let _ = fs::remove_file(self.dir.join("inventory.img"));
        for process in lease.processes.iter().filter_map(|&process| pidfd(process).ok()) {
            let _ = pidfd_send_signal(process, Signal::CONT);
        }
    }
}

/// CRIU's name for a standard stream. Such files were opened outside the lease.
fn stream(process: Task, fd: i32) -> Option<String> {
    let path = process.path(&format!("fd/{fd}"));
    let (link, file) = (fs::read_link(&path).ok()?, path.metadata().ok()?);
    if !link.is_absolute() {
        return link
            .to_str()
            .filter(|link| link.starts_with("pipe:") || link.starts_with("socket:"))
            .map(str::to_owned);
    }
    if file.file_type().is_char_device() && matches!(rustix::fs::major(file.rdev()), 4 | PTY_MAJOR)
    {
        return Some(format!("tty[{:x}:{:x}]", file.rdev(), file.dev()));
    }
    let mut mount: u64 = process.field(&format!("fdinfo/{fd}"), "mnt_id")?.parse().ok()?;
    // One that the job has opened for itself is found again by its path.
    let is_own =
        process.text("mountinfo").lines().any(|line| line.starts_with(&format!("{mount} ")));
    // On overlayfs, CRIU takes the mount that the file's path leads to instead.
    if rustix::fs::statfs(&path).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC) {
        let inside = process.path("root").join(link.strip_prefix("/").ok()?);
        let found = statx(CWD, inside, AtFlags::empty(), StatxFlags::MNT_ID);
        mount = found.map_or(mount, |found| found.stx_mnt_id);
    }
    (!is_own).then(|| format!("file[{mount:x}:{:x}]", file.ino()))
}

/// A dump that can be restored.
pub(crate) struct Images {
    dir: PathBuf,
    record: JobRecord,
    extra: Vec<String>,
    cuda_pids: Vec<u32>,
    pub(super) gpu_pairs: Vec<GpuPair>,
}

impl Images {
    pub(super) fn open(dir: &Path, manifest: &Manifest, extra: &[String]) -> Result<Self> {
        reattach::require_support(std::env::consts::ARCH)?;
        let dir = absolute(dir)?;
        let record = manifest
            .job
            .clone()
            .context("it was saved without --images, so it has no job to restore")?;
        ensure!(dir.join("inventory.img").is_file(), "{}: holds no dump of CRIU's", dir.display());
        criu("restore", &dir)?;
        let DumpRecord { cuda_pids, .. } = DumpRecord::load(&dir)?;
        Ok(Self { dir, record, extra: extra.to_vec(), cuda_pids, gpu_pairs: Vec::new() })
    }

    /// Has the keeper's next processes take pids that the job will not want back.
    pub(crate) fn spare_pids(&self) -> Result<()> {
        let last = self.record.spare_pid.saturating_sub(1).to_string();
        let written = File::options()
            .write(true)
            .open("/proc/sys/kernel/ns_last_pid")
            .and_then(|mut file| file.write_all(last.as_bytes()));
        written.context("cannot choose CRIU's pid; the kernel needs CONFIG_CHECKPOINT_RESTORE")
    }

    /// Runs in the keeper, whose child the job becomes. The job runs no instruction until each of
    /// its processes has `filter`, and `listen` has taken the listener.
    pub(crate) fn restore(
        &self,
        join_cgroup: impl FnMut() -> std::io::Result<()> + Send + Sync + 'static,
        filter: &Program,
        listen: impl Fn(&OwnedFd) -> Result<()>,
    ) -> Result<Pid> {
        let mut command = criu("restore", &self.dir)?;
        command.args(["--restore-detached", "--restore-sibling", "--leave-stopped"]);
        let (stdin, stdout, stderr) = (std::io::stdin(), std::io::stdout(), std::io::stderr());
        let (mut inherited, mut named) = (Vec::new(), BTreeSet::new());
        for (name, own) in
            self.record.streams.iter().zip([stdin.as_fd(), stdout.as_fd(), stderr.as_fd()])
        {
            if let Some(name) = name.as_ref().filter(|&name| named.insert(name)) {
                // Under its own name CRIU opens a file again, and insists on its old size. Without
                // the first letter, as it spells paths, it takes the descriptor as it is.
                for name in name.strip_prefix('f').into_iter().chain([name.as_str()]) {
                    let copy = rustix::io::dup(own)?;
                    command.arg(format!("--inherit-fd=fd[{}]:{name}", copy.as_raw_fd()));
                    inherited.push(copy);
                }
            }
        }
        command.args(&self.extra);
        before_exec(&mut command, join_cgroup);
        run(command, "restore", &self.dir)?;
        drop(inherited);

        let keeper = Task(1);
        let job: Vec<Task> = Task::all()
            .filter(|&process| {
                process != keeper && process.state().is_some_and(|state| state != 'Z')
            })
            .collect();
        let root = job
            .iter()
            .find(|process| process.parent() == Some(keeper))
            .context("CRIU restored no process")?;
        for &process in &job {
            reattach(process, &filter.to_bytes(), &listen)
                .with_context(|| format!("cannot give process {} its filter back", process.0))?;
        }
        // From the first process of a namespace, this reaches all the others.
        nix::sys::signal::kill(Pid::from_raw(-1), nix::sys::signal::Signal::SIGCONT)?;
        cuda::resume_restored(LIBCUDA.as_ref(), &job, &self.cuda_pids, &self.gpu_pairs)?;
        tracing::info!("the job is running again");
        Ok(Pid::from_raw(root.0))
    }
}
