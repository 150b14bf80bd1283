//! What the worker gives up before it serves.

use std::ffi::CStr;

use anyhow::{Context, Result};
use launch::seccomp::{self, Action, Rule};
use nix::errno::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::families::Needs;
use crate::lease::Lease;
use crate::sys::{empty_root, listener};
use crate::transport::{self, RealFiles, WHICH_OPEN};

/// A worker's user and group are this plus its pid. systemd leaves this range unused.
const FIRST_ID: u32 = 0x7f00_0000;

/// What the worker, Rust's runtime and the C library use. There is no exec, socket or ptrace.
const CALLS: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_close,
    libc::SYS_close_range,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fcntl,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getdents64,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_newfstatat,
    libc::SYS_pidfd_getfd,
    libc::SYS_pidfd_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_process_vm_readv,
    libc::SYS_pwrite64,
    libc::SYS_read,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_sendmsg,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    libc::SYS_statx,
    libc::SYS_write,
    libc::SYS_writev,
];

/// For the control socket, which was bound beforehand, and for a helper that has died.
const SERVED_CALLS: &[libc::c_long] =
    &[libc::SYS_accept4, libc::SYS_getsockopt, libc::SYS_setsockopt, libc::SYS_wait4];

/// Whose worker a process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// `cused run`'s.
    Run,
    /// `cused serve`'s.
    Served,
}

/// All that a lease's families need of its worker.
pub(super) struct Confinement {
    needs: Needs,
    writes_callers: bool,
}

impl Confinement {
    pub(super) fn new(lease: &Lease, families: impl Iterator<Item = Needs>) -> Self {
        let mut needs = Needs::default();
        for family in families {
            needs.capabilities |= family.capabilities;
            needs.own_user |= family.own_user;
            needs.rules.extend(family.rules);
        }
        Self { needs, writes_callers: lease.forwards() }
    }

    /// Confines the worker, which must have one thread.
    pub(super) fn apply(self, role: Role, files: &mut RealFiles<'_>) -> Result<()> {
        // The worker holds a real file for each open of a node.
        launch::privileges::raise_file_limit()?;
        listener::prepare();
        transport::size_caller_caches();
        if !empty_root::enter(self.writes_callers)? {
            tracing::warn!(
                "the worker can open the host's files, as the kernel cannot change a root that is \
                 an initramfs or a chroot"
            );
        }
        files.change_to_nodes()?;

        // Only what it takes to read a caller's memory and look at its descriptors.
        let mut kept = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
        kept.set(CapabilitySet::DAC_OVERRIDE, self.writes_callers);
        let served = SERVED_CALLS.iter().filter(|_| role == Role::Served).map(|&call| allow(call));
        let rules = open_rules().into_iter().chain(served);
        self.restrict(c"cused-worker", kept | self.needs.capabilities, rules)
    }

    /// Confines a child of the worker's, which looks at no caller and opens no file by its path.
    pub(super) fn apply_to_child(&self, name: &CStr) -> Result<()> {
        let no_open = [Rule::new(libc::SYS_openat, Action::Refuse(Errno::ENOSYS))];
        self.restrict(name, CapabilitySet::empty(), no_open.into_iter())
    }

    /// `first` come before the rules that every process of a lease has.
    fn restrict(
        &self,
        name: &CStr,
        kept: CapabilitySet,
        first: impl Iterator<Item = Rule>,
    ) -> Result<()> {
        thread::set_name(name)?;
        if self.needs.own_user {
            become_own_user().context("cannot take a user id of its own")?;
        }
        let inheritable = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable },
        )?;
        thread::set_no_new_privs(true)?;
        let rules = first
            .chain(own_ioctls())
            .chain(self.needs.rules.iter().cloned())
            .chain(CALLS.iter().map(|&call| allow(call)))
            // The C library falls back to clone from clone3, whose flags no filter can see.
            .chain([allow(libc::SYS_clone).any_bit(0, libc::CLONE_THREAD.cast_unsigned())])
            .chain([Rule::for_every_call(Action::Refuse(Errno::ENOSYS))]);
        seccomp::install(&Vec::from_iter(rules), Action::Refuse(Errno::ENOSYS)).map(drop)
    }
}

fn become_own_user() -> Result<()> {
    let id = FIRST_ID + std::process::id();
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    Ok(thread::set_thread_res_uid(user, user, user)?)
}

fn allow(call: libc::c_long) -> Rule {
    Rule::new(call, Action::Allow)
}

/// A file can be opened only in the new root or among the lease's nodes. Below a directory's
/// descriptor, which could be one of the host's, it can only be looked at.
fn open_rules() -> Vec<Rule> {
    vec![
        #[cfg(target_arch = "x86_64")]
        allow(libc::SYS_open),
        allow(libc::SYS_openat).equal(0, libc::AT_FDCWD.cast_unsigned()),
        allow(libc::SYS_openat).any_bit(2, libc::O_PATH.cast_unsigned()),
    ]
}

#[allow(clippy::cast_possible_truncation, reason = "these constants are ints to the kernel")]
fn own_ioctls() -> [Rule; 6] {
    let numbers = [
        libc::SECCOMP_IOCTL_NOTIF_RECV as u32,
        libc::SECCOMP_IOCTL_NOTIF_SEND as u32,
        libc::SECCOMP_IOCTL_NOTIF_ID_VALID as u32,
        libc::SECCOMP_IOCTL_NOTIF_ADDFD as u32,
        libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS as u32,
        WHICH_OPEN,
    ];
    numbers.map(|number| allow(libc::SYS_ioctl).equal(1, number))
}
