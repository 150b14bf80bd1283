//! The Linux capabilities of a default container.

use std::io;

use rustix::thread::CapabilitySet as Set;

/// Docker's and containerd's.
const DEFAULT: [Set; 14] = [
    Set::AUDIT_WRITE,
    Set::CHOWN,
    Set::DAC_OVERRIDE,
    Set::FOWNER,
    Set::FSETID,
    Set::KILL,
    Set::MKNOD,
    Set::NET_BIND_SERVICE,
    Set::NET_RAW,
    Set::SETFCAP,
    Set::SETGID,
    Set::SETPCAP,
    Set::SETUID,
    Set::SYS_CHROOT,
];

pub(super) fn drop_to_default() -> io::Result<()> {
    launch::privileges::keep_only(Set::from_iter(DEFAULT))
}
