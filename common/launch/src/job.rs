//! Runs a command below a keeper: a process that owns its namespaces, reaps its orphans, and cleans
//! up even if the supervisor, which started both, is killed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpid, setpgid};
use rustix::process::{WaitOptions, wait};

use crate::mounts;
use crate::process::{self, Child};
use crate::procfs::Task;

/// The exit status when gpugate itself fails, as with `env` and `docker run`.
pub const FAILED: u8 = 125;

/// The surroundings that a command runs in.
pub trait Sandbox {
    /// Whether the command gets a pid namespace, with the keeper as its first process.
    const PID_NAMESPACE: bool;

    /// Whether the command gets a mount namespace, which takes the right to mount.
    fn needs_mounts(&self) -> bool {
        true
    }

    /// Runs in the keeper, in a new mount namespace, before the command starts.
    fn enter(&self, command: &mut Command) -> Result<()>;

    /// Runs in the keeper after `enter`. A process that it gives, a child of the keeper, takes
    /// the place of the command.
    fn adopt(&self) -> Result<Option<Pid>> {
        Ok(None)
    }

    /// Runs in the keeper once every process of the command is gone.
    fn clean_up(&self) {}
}

/// A running command. Dropping this ends it.
#[derive(Debug)]
pub struct Job {
    keeper: Child,
    /// Carries signals to the keeper, and by closing tells it that the supervisor is gone.
    control: Option<PipeWriter>,
    signals: SignalFd,
}

impl Job {
    /// Starts `argv` in `sandbox`. Call it before starting any thread.
    ///
    /// The keeper drops its copy of `parents`, which is handed back.
    pub fn start<S: Sandbox, T>(argv: &[OsString], sandbox: &S, parents: T) -> Result<(Self, T)> {
        let (program, arguments) = argv.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments);

        let (held, original) = process::hold_signals()?;
        process::before_exec(&mut command, move || Ok(original.thread_set_mask()?));
        let signals = SignalFd::with_flags(&held, nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?;
        let (orders, control) = io::pipe()?;

        let own_pids = S::PID_NAMESPACE.then(|| File::open("/proc/self/ns/pid")).transpose()?;
        if S::PID_NAMESPACE {
            unshare(CloneFlags::CLONE_NEWPID).context("cannot make a pid namespace")?;
        }
        let (keeper, (control, own_pids, parents)) =
            process::fork((control, own_pids, parents), || {
                let status = keep(sandbox, command, orders);
                end_descendants();
                sandbox.clean_up();
                status
            })?;
        let job = Self { keeper, control: Some(control), signals };
        // Until then this process could start no thread.
        own_pids.map(|own| setns(own, CloneFlags::CLONE_NEWPID)).transpose()?;
        Ok((job, parents))
    }

    /// Passes signals on until the command ends, and gives its exit status.
    pub fn wait(mut self) -> Result<u8> {
        loop {
            let Some(info) = self.signals.read_signal()? else { continue };
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            // The terminal sends these to the command as well.
            let from_terminal = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
            if signal == Signal::SIGCHLD {
                if let Some(status) = self.keeper.try_wait()? {
                    self.control = None;
                    return Ok(status);
                }
            } else if let Some(control) = self.control.as_mut().filter(|_| !from_terminal) {
                // This fails only if the keeper is gone, and then SIGCHLD follows.
                let _ = control.write_all(&[signal as u8]);
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.control.take().is_some() {
            let _ = self.keeper.wait();
        }
    }
}

fn keep<S: Sandbox>(sandbox: &S, mut command: Command, orders: PipeReader) -> Result<u8> {
    prctl::set_child_subreaper(true)?;
    if sandbox.needs_mounts() {
        mounts::enter_private_namespace()?;
    }
    let cwd = std::env::current_dir();
    sandbox.enter(&mut command)?;
    // A working directory below a new mount would still show what the mount hides.
    if cwd
        .and_then(std::env::set_current_dir)
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        std::env::set_current_dir("/")?;
    }

    let name = command.get_program().to_string_lossy().into_owned();
    if let Some(process) = sandbox.adopt()? {
        return watch(&name, process, orders);
    }
    process::before_exec(&mut command, || Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
    match command.spawn() {
        Ok(child) => {
            leave_process_group::<S>()?;
            watch(&name, Pid::from_raw(child.id().cast_signed()), orders)
        }
        Err(error) => {
            tracing::error!("cannot run {name}: {error}");
            Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

/// `timeout` kills its whole process group, and the keeper must outlive that to end what the
/// command has started outside it. In a pid namespace the kernel does so.
fn leave_process_group<S: Sandbox>() -> Result<()> {
    if !S::PID_NAMESPACE {
        // Or a line to the terminal, now from the background, could stop the keeper.
        SigSet::from(Signal::SIGTTOU).thread_block()?;
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    }
    Ok(())
}

fn watch(name: &str, command: Pid, mut orders: PipeReader) -> Result<u8> {
    let deaths = SignalFd::new(&SigSet::from(Signal::SIGCHLD))?;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid.as_raw_pid() == command.as_raw() {
                let signal =
                    status.terminating_signal().and_then(|number| Signal::try_from(number).ok());
                // As a shell does, keep quiet about the two that a user expects.
                if let Some(signal) =
                    signal.filter(|signal| !matches!(signal, Signal::SIGINT | Signal::SIGPIPE))
                {
                    tracing::info!("{name} was ended by {signal}");
                }
                return Ok(process::shell_status(status));
            }
        }

        let mut fds = [deaths.as_fd(), orders.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, PollTimeout::NONE)?;
        let [died, ordered] = fds.map(|fd| fd.any().unwrap_or(true));
        if died {
            deaths.read_signal()?;
        }
        if ordered {
            let mut number = [0];
            if orders.read(&mut number)? == 0 {
                return Ok(FAILED);
            }
            kill(command, Signal::try_from(i32::from(number[0]))?)?;
        }
    }
}

/// Kills what the command left running, which would otherwise live on over a dead `/sys`.
fn end_descendants() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_some() {
            continue;
        }
        // Orphans come to the keeper, so killing its children again and again reaches them all.
        let killed =
            children().into_iter().filter(|&child| kill(child, Signal::SIGKILL).is_ok()).count();
        if killed == 0 {
            return;
        }
        for _ in 0..killed {
            let _ = wait(WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    let own = Task(getpid().as_raw());
    // The pids in another namespace's /proc mean other processes here.
    if !fs::read_link("/proc/self").is_ok_and(|link| link.to_str() == Some(&own.0.to_string())) {
        return Vec::new();
    }
    Task::all().filter(|it| it.parent() == Some(own)).map(|it| Pid::from_raw(it.0)).collect()
}
