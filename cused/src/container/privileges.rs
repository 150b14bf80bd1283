//! The Linux capabilities of a default container.

use std::io;

use rustix::io::Errno;
use rustix::thread::{
    CapabilitySet as Set, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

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
    let kept = Set::from_iter(DEFAULT) & capabilities(None)?.permitted;
    // By number, so as to include any that a later kernel adds.
    for capability in
        (0..u64::BITS).map(|bit| Set::from_bits_retain(1 << bit)).filter(|&one| !kept.contains(one))
    {
        match remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    // Emptying the inheritable set empties the ambient one too.
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: Set::empty() },
    )?)
}
