//! Linux capabilities, and what else root has.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{
    CapabilitySet as Set, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

/// Whether this process is root, and may mount.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root() && crate::mounts::may_mount()
}

/// Lets this process hold as many descriptors as its hard limit allows. With CAP_SYS_RESOURCE it
/// also lifts a low one, as a job's `ulimit -n` is not meant for what serves all its processes.
pub fn raise_file_limit() -> io::Result<()> {
    const AMPLE: u64 = 1 << 16;
    let set = |maximum| setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let hard = getrlimit(Resource::Nofile).maximum;
    Ok(set(hard.map(|hard| hard.max(AMPLE))).or_else(|_| set(hard))?)
}

/// Drops every capability but `wanted` for good, so that not even an exec brings them back.
pub fn keep_only(wanted: Set) -> io::Result<()> {
    let kept = wanted & capabilities(None)?.permitted;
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
