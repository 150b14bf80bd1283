//! Reads the facts about a GPU that NVIDIA's driver has and sysfs lacks.

use crate::error::Result;
use crate::model::gpu::Gpu;
use crate::model::ids::{BusId, DeviceNumber, Minor};
use crate::model::inventory::{Inventory, Role};
use crate::source::host::Host;

const MAJOR: u32 = 195;

/// The machine's GPUs, in bus order, with what NVML has told of them.
pub(crate) fn gpus(host: &Host, inventory: &Inventory, probed: &[Gpu]) -> Vec<Gpu> {
    let functions =
        || inventory.functions.iter().filter(|(_, function)| function.role == Role::Gpu);
    let known = |id| match probed.iter().find(|gpu| gpu.bus_id == id) {
        Some(gpu) => gpu.clone().or(information(host, id)),
        None => information(host, id),
    };
    let mut gpus: Vec<Gpu> = functions().map(|(&id, _)| known(id)).collect();
    if gpus.iter().all(|gpu| gpu.minor.is_none()) {
        // With no driver to ask, number them as it would: in bus order, and only its own.
        let any_nvidia = functions().any(|(_, function)| function.is_nvidia());
        let numbered = gpus
            .iter_mut()
            .filter(|gpu| inventory.functions[&gpu.bus_id].is_nvidia() == any_nvidia);
        for (gpu, minor) in numbered.zip(0..) {
            gpu.minor = Some(Minor(minor));
        }
    }
    gpus
}

/// Fails if a GPU's node has other numbers than the driver gave the GPU.
pub(crate) fn check_node(host: &Host, id: BusId) -> Result<()> {
    let Some(Minor(minor)) = information(host, id).minor else { return Ok(()) };
    host.check_node(
        &format!("nvidia{minor}"),
        DeviceNumber { major: MAJOR, minor },
        "NVIDIA's driver",
    )
}

fn information(host: &Host, bus_id: BusId) -> Gpu {
    // Without this file, all that is lost is the means to name the GPU by its UUID.
    let text = host.proc(&format!("driver/nvidia/gpus/{bus_id}/information")).unwrap_or_default();
    let field = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        // The driver prints question marks for what it has not read from the GPU yet.
        Some(value.trim().to_owned()).filter(|value| !value.contains('?'))
    };
    Gpu {
        minor: field("Device Minor").and_then(|minor| minor.parse().ok()).map(Minor),
        uuid: field("GPU UUID"),
        model: field("Model"),
        ..Gpu::new(bus_id)
    }
}
