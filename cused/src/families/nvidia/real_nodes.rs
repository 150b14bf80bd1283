//! The host's nodes by which a scheduler grants a GPU or a MIG instance.

use anyhow::{Context, Result};
use topology::DeviceNumber;
use topology::remap::MigRecord;

use super::{caps, driver};

/// The GPU's own node, and for one of its instances that instance's two capabilities.
pub(crate) fn real_nodes(bus_id: &str, instance: Option<&MigRecord>) -> Result<Vec<DeviceNumber>> {
    let minor = driver::minor_in(format!("{}/gpus/{bus_id}", driver::PROC).as_ref());
    let minor =
        minor.with_context(|| format!("NVIDIA's driver does not serve the GPU {bus_id}"))?;
    let ids = instance.map(|it| [it.gpu_instance, it.compute_instance]);
    let capabilities = ids.into_iter().flat_map(|ids| caps::of_instance(minor, ids));
    let capabilities = capabilities.map(|path| Ok(caps::node(path)?.number));
    [Ok(driver::gpu_number(minor))].into_iter().chain(capabilities).collect()
}
