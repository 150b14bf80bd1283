//! What a runtime's default profile refuses, and no missing capability stops already. Both the
//! filter of `cused run` and the built-in profile are made from these lists.

#![allow(clippy::cast_possible_truncation, reason = "these constants are ints to the kernel")]

use nix::errno::Errno;

use super::masks::Mask;

/// A system call.
pub(super) struct Call(&'static str, pub(super) libc::c_long);

impl Call {
    pub(super) fn name(&self) -> &str {
        self.0.trim_start_matches("SYS_")
    }
}

macro_rules! call {
    ($call:ident) => {
        Call(stringify!($call), libc::$call)
    };
}

/// Some uses of a call, and the error that they get.
pub(super) struct Denial {
    pub(super) call: Call,
    /// An argument's index, and its values that are refused.
    pub(super) argument: Option<(u8, Mask)>,
    pub(super) errno: Errno,
}

const fn forbid(call: Call, index: u8, values: Mask) -> Denial {
    Denial { call, argument: Some((index, values)), errno: Errno::EPERM }
}

const fn flag(bit: u32) -> Mask {
    Mask(bit, bit)
}

/// The flag of `seccomp` that no container may use. With the worker gone, a listener of its own
/// would let the container approve its own ioctls.
pub(super) const NEW_LISTENER: Mask = flag(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);

pub(super) const FORBIDDEN_USES: &[Denial] = &[
    // The terminal is shared with the user's shell, and these two type into it.
    forbid(call!(SYS_ioctl), 1, Mask::exactly(libc::TIOCSTI as u32)),
    forbid(call!(SYS_ioctl), 1, Mask::exactly(libc::TIOCLINUX as u32)),
    // A user namespace would give back every capability.
    forbid(call!(SYS_clone), 0, flag(libc::CLONE_NEWUSER.cast_unsigned())),
    forbid(call!(SYS_socket), 0, Mask::exactly(libc::AF_VSOCK.cast_unsigned())),
    // clone3's flags lie in memory, and one of them starts the child in another cgroup. On ENOSYS,
    // callers fall back to clone.
    Denial { call: call!(SYS_clone3), argument: None, errno: Errno::ENOSYS },
];

/// The calls that a user namespace and its mounts need. Outside of one they want a capability.
pub(super) const NAMESPACE_CALLS: [libc::c_long; 4] =
    [libc::SYS_clone, libc::SYS_open_tree, libc::SYS_setns, libc::SYS_unshare];

/// Calls that fail with EPERM.
pub(super) const FORBIDDEN_CALLS: &[Call] = &[
    call!(SYS_add_key),
    call!(SYS_bpf),
    call!(SYS_fanotify_init),
    call!(SYS_io_uring_enter),
    call!(SYS_io_uring_register),
    call!(SYS_io_uring_setup),
    call!(SYS_kcmp),
    call!(SYS_keyctl),
    call!(SYS_migrate_pages),
    call!(SYS_move_pages),
    call!(SYS_open_tree),
    call!(SYS_perf_event_open),
    call!(SYS_pidfd_getfd),
    call!(SYS_process_madvise),
    call!(SYS_quotactl),
    call!(SYS_quotactl_fd),
    call!(SYS_request_key),
    call!(SYS_setns),
    call!(SYS_syslog),
    call!(SYS_unshare),
    call!(SYS_userfaultfd),
];
