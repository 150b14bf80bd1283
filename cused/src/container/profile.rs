//! The seccomp profile: gpugate's own rules, and what a runtime's default profile refuses.

use capabilities::Driver;
use capabilities::nvidia::Numbers;
use launch::seccomp::{Action, Rule};
use nix::errno::Errno;

use crate::lease::Lease;

/// 32-bit calls have other numbers, and would pass every rule.
pub(super) const OTHER_ABIS: Action = Action::Refuse(Errno::ENOSYS);

const FORBID: Action = Action::Refuse(Errno::EPERM);
/// Callers fall back to an older call on this one.
const LACK: Action = Action::Refuse(Errno::ENOSYS);

macro_rules! named {
    ($($call:ident),* $(,)?) => { [$((stringify!($call), libc::$call)),*] };
}

/// Calls that a default container may not make, and that no missing capability stops already.
pub(crate) const FORBIDDEN: &[(&str, libc::c_long)] = &named![
    SYS_add_key,
    SYS_bpf,
    SYS_fanotify_init,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    SYS_io_uring_setup,
    SYS_kcmp,
    SYS_keyctl,
    SYS_migrate_pages,
    SYS_move_pages,
    SYS_open_tree,
    SYS_perf_event_open,
    SYS_pidfd_getfd,
    SYS_process_madvise,
    SYS_quotactl,
    SYS_quotactl_fd,
    SYS_request_key,
    SYS_setns,
    SYS_syslog,
    SYS_unshare,
    SYS_userfaultfd,
];

pub(crate) fn ioctl_rule(numbers: Numbers, action: Action) -> Rule {
    let rule = Rule::new(libc::SYS_ioctl, action).masked(1, numbers.mask, numbers.value);
    if numbers.any_of == 0 { rule } else { rule.any_bit(1, numbers.any_of) }
}

/// With a lease, every ioctl that its drivers act on is trapped.
#[allow(clippy::cast_possible_truncation, reason = "these constants are ints to the kernel")]
pub(super) fn rules(lease: Option<&Lease>) -> Vec<Rule> {
    let ioctl = |number, action| Rule::new(libc::SYS_ioctl, action).equal(1, number);
    let mut rules = Vec::new();
    if lease.is_some_and(Lease::has_nic) {
        rules.extend(Driver::Verbs.ioctls().iter().map(|&number| ioctl(number, Action::Notify)));
    }
    if let Some(gpus) = lease.and_then(|lease| lease.gpus.as_ref()) {
        let trapped = gpus.filter.abi().trapped();
        rules.extend(trapped.into_iter().map(|numbers| ioctl_rule(numbers, Action::Notify)));
    }
    rules.extend([
        sysfsd::refuse_rdma_netlink(),
        // With the worker gone, a listener of its own would let the container approve itself.
        Rule::new(libc::SYS_seccomp, FORBID)
            .any_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32),
        // The terminal is shared with the user's shell, and these type into it.
        ioctl(libc::TIOCSTI as u32, FORBID),
        ioctl(libc::TIOCLINUX as u32, FORBID),
        // A user namespace would give back every capability.
        Rule::new(libc::SYS_clone, FORBID).any_bit(0, libc::CLONE_NEWUSER.cast_unsigned()),
        // Its flags lie in memory, and one of them starts the child in another cgroup.
        Rule::new(libc::SYS_clone3, LACK),
        Rule::new(libc::SYS_socket, FORBID).equal(0, libc::AF_VSOCK.cast_unsigned()),
    ]);
    rules.extend(FORBIDDEN.iter().map(|call| Rule::new(call.1, FORBID)));
    rules
}
