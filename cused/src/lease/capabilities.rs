//! Which capabilities a lease gets.

use anyhow::{Result, anyhow, ensure};
use capabilities::{Capabilities, Capability};

/// The variable by which an image asks for capabilities.
pub(crate) const IMAGE_VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";

/// What a lease gets, of what the operator has named and the image asks for.
pub(crate) fn grant_capabilities(
    named: Capabilities,
    image: &str,
    has_gpu: bool,
    has_nic: bool,
) -> Result<Capabilities> {
    let named = if has_nic { named.for_nic() } else { named };
    if has_gpu { gpu_capabilities(named, image, has_nic) } else { Ok(named) }
}

fn gpu_capabilities(named: Capabilities, image: &str, has_nic: bool) -> Result<Capabilities> {
    let asked: Capabilities =
        image.parse().map_err(|cause| anyhow!("{IMAGE_VARIABLE}: {cause}"))?;
    let mut granted = named.for_gpu(asked);
    if has_nic {
        granted = granted.with(Capability::Rdma);
    }
    ensure!(
        Capabilities::ALL.iter().any(|one| granted.has(one)),
        "{IMAGE_VARIABLE} asks for {asked}, none of which --caps allows; change either"
    );
    let refused = asked.iter().filter(|&one| !granted.has(one) && !one.adds_nothing());
    let refused: Capabilities = refused.collect();
    if refused != Capabilities::default() {
        tracing::warn!("{IMAGE_VARIABLE} cannot grant {refused}; name that in --caps");
    }
    Ok(granted)
}
