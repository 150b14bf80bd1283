//! Linux capabilities.

use std::io;

use rustix::io::Errno;
use rustix::thread::{
    CapabilitySet as Set, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

/// Gives up all others for good, so that not even an exec brings them back.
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
