//! Makes system calls in a stopped thread, with its seccomp filters set aside. x86-64 only.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use launch::procfs::Task;
use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// A thread under ptrace. If a `Tracee` is dropped and not released, its thread must be killed.
pub(crate) struct Tracee {
    thread: Task,
    memory: File,
    registers: user_regs_struct,
    signals: u64,
    /// The address of a `syscall` instruction.
    instruction: u64,
}

fn signal_mask(request: libc::c_uint, thread: Pid, mut mask: u64) -> nix::Result<u64> {
    // SAFETY: both requests take the size and the address of a mask.
    Errno::result(unsafe {
        libc::ptrace(request, thread.as_raw(), size_of_val(&mask), &raw mut mask)
    })?;
    Ok(mask)
}

/// Lets a thread run until it stops in the way that is `wanted`.
fn run_until(
    thread: Pid,
    resume: fn(Pid) -> nix::Result<()>,
    wanted: fn(&WaitStatus) -> bool,
) -> Result<()> {
    loop {
        resume(thread)?;
        match waitpid(thread, Some(WaitPidFlag::__WALL))? {
            status if wanted(&status) => return Ok(()),
            // SIGSTOP cannot be blocked, and the job is stopped as a whole.
            WaitStatus::PtraceEvent(..)
            | WaitStatus::Stopped(_, nix::sys::signal::Signal::SIGSTOP) => {}
            other => bail!("it did not stay under control: {other:?}"),
        }
    }
}

impl Tracee {
    pub(crate) fn seize(thread: Task) -> Result<Self> {
        let pid = Pid::from_raw(thread.0);
        let options =
            libc::PTRACE_O_SUSPEND_SECCOMP | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        ptrace::seize(pid, Options::from_bits_retain(options)).context("cannot trace it")?;
        ptrace::interrupt(pid)?;
        waitpid(pid, Some(WaitPidFlag::__WALL))?;

        let memory = File::options().read(true).write(true).open(thread.path("mem"))?;
        let signals = signal_mask(libc::PTRACE_GETSIGMASK, pid, 0)?;
        let mut tracee =
            Self { thread, memory, registers: ptrace::getregs(pid)?, signals, instruction: 0 };
        // A handler would run unfiltered.
        signal_mask(libc::PTRACE_SETSIGMASK, pid, u64::MAX)?;
        let (start, end) =
            tracee.mappings(|name| name == "[vdso]").pop().context("it has no vDSO")?;
        let mut code = vec![0; (end - start).try_into()?];
        tracee.memory.read_exact_at(&mut code, start)?;
        let offset = code
            .windows(2)
            .position(|bytes| bytes == SYSCALL)
            .context("its vDSO makes no system call")?;
        tracee.instruction = start + offset as u64;
        Ok(tracee)
    }

    /// The bounds of the mappings whose names are `wanted`.
    pub(crate) fn mappings(&self, wanted: impl Fn(&str) -> bool) -> Vec<(u64, u64)> {
        let bounds = |line: &str| {
            let mut fields = line.split_whitespace();
            let (start, end) = fields.next()?.split_once('-')?;
            fields.nth(4).filter(|name| wanted(name))?;
            u64::from_str_radix(start, 16).ok().zip(u64::from_str_radix(end, 16).ok())
        };
        self.thread.text("maps").lines().filter_map(bounds).collect()
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.memory.write_all_at(bytes, address)?)
    }

    /// Makes a system call in the thread. The outer error is ptrace's, and the inner one the call's.
    pub(crate) fn call(
        &mut self,
        number: libc::c_long,
        arguments: &[u64],
    ) -> Result<nix::Result<u64>> {
        let pid = Pid::from_raw(self.thread.0);
        let [rdi, rsi, rdx, r10, r8, r9] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // Without a call in progress, the kernel does not try to restart one.
        let (rip, rax, orig_rax) = (self.instruction, number.cast_unsigned(), u64::MAX);
        ptrace::setregs(
            pid,
            user_regs_struct { rip, rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, ..self.registers },
        )?;
        for _entry_and_exit in 0..2 {
            run_until(
                pid,
                |pid| ptrace::syscall(pid, None),
                |status| matches!(status, WaitStatus::PtraceSyscall(_)),
            )?;
        }
        let result = ptrace::getregs(pid)?.rax;
        Ok(match i32::try_from(result.cast_signed()) {
            Ok(errno @ -4095..0) => Err(Errno::from_raw(-errno)),
            _ => Ok(result),
        })
    }

    /// Leaves the thread stopped as it was found.
    pub(crate) fn release(self) -> Result<()> {
        let pid = Pid::from_raw(self.thread.0);
        // Only on its way through signal delivery does the kernel restart the call that the thread was in.
        ptrace::interrupt(pid)?;
        run_until(
            pid,
            |pid| ptrace::cont(pid, None),
            |status| matches!(status, WaitStatus::PtraceEvent(..)),
        )?;
        ptrace::setregs(pid, self.registers)?;
        signal_mask(libc::PTRACE_SETSIGMASK, pid, self.signals)?;
        Ok(ptrace::detach(pid, None)?)
    }
}
