//! What the worker gives up before it serves.

use anyhow::{Context, Result};
use launch::seccomp::{self, Action, Rule};
use nix::errno::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::over_cuse::WHICH_OPEN;
use super::seals;
use crate::lease::Lease;

/// Plus its pid, a worker's user and group. systemd leaves this range unused.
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
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    libc::SYS_openat,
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

/// For the control socket, which was bound beforehand.
const SERVED_CALLS: &[libc::c_long] =
    &[libc::SYS_accept4, libc::SYS_getsockopt, libc::SYS_setsockopt];

/// Which process it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The worker of `cused run`.
    Run,
    /// A worker of `cused serve`.
    Served,
    /// A worker's helper for UVM_INITIALIZE, which looks at no caller.
    UvmInit,
}

pub(super) fn confine(lease: &Lease, role: Role) -> Result<()> {
    // It holds a real file for each open of a node.
    launch::privileges::raise_file_limit()?;
    thread::set_name(if role == Role::UvmInit { c"cused-uvm-init" } else { c"cused-worker" })?;

    // Only what it takes to read a caller's memory and look at its descriptors and seals.
    let mut kept = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    kept.set(seals::CAPABILITY, lease.has_nic() && !lease.policy.allow_unsealed);
    if lease.gpus.is_some() {
        // To open a caller's memory for writing.
        kept |= CapabilitySet::DAC_OVERRIDE;
        become_own_user().context("cannot take a user id of its own")?;
    }
    if role == Role::UvmInit {
        kept = CapabilitySet::empty();
    }
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    thread::set_no_new_privs(true)?;
    seccomp::install(&rules(lease, role), Action::Refuse(Errno::ENOSYS)).map(drop)
}

/// NVIDIA's driver lets a debugger reach any client of the same user.
fn become_own_user() -> Result<()> {
    let id = FIRST_ID + std::process::id();
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    Ok(thread::set_thread_res_uid(user, user, user)?)
}

#[allow(clippy::cast_possible_truncation, reason = "these constants are ints to the kernel")]
fn rules(lease: &Lease, role: Role) -> Vec<Rule> {
    let allow = |call| Rule::new(call, Action::Allow);
    let own = [
        libc::SECCOMP_IOCTL_NOTIF_RECV as u32,
        libc::SECCOMP_IOCTL_NOTIF_SEND as u32,
        libc::SECCOMP_IOCTL_NOTIF_ID_VALID as u32,
        libc::SECCOMP_IOCTL_NOTIF_ADDFD as u32,
        libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS as u32,
        WHICH_OPEN,
    ];
    let forwarded =
        lease.gpus.iter().flat_map(|gpus| gpus.filter.abi().forwarded(lease.policy.granted));
    own.into_iter()
        .map(|number| allow(libc::SYS_ioctl).equal(1, number))
        .chain(forwarded.map(|numbers| crate::container::ioctl_rule(numbers, Action::Allow)))
        .chain(CALLS.iter().map(|&call| allow(call)))
        .chain(SERVED_CALLS.iter().filter(|_| role == Role::Served).map(|&call| allow(call)))
        // The C library falls back to this from clone3, whose flags no filter can see.
        .chain([allow(libc::SYS_clone).any_bit(0, libc::CLONE_THREAD.cast_unsigned())])
        .chain([Rule::for_every_call(Action::Refuse(Errno::ENOSYS))])
        .collect()
}
