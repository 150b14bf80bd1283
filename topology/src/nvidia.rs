//! What NVIDIA's driver knows of a GPU and sysfs does not.

use std::fs::File;
use std::io::Read;

use crate::error::Result;
use crate::host::Host;
use crate::ids::{BusId, DeviceNumber, Minor};
use crate::inventory::{Inventory, Role};
use crate::snapshot::Gpu;

const MAJOR: u32 = 195;

/// The machine's GPUs, in bus order.
pub(crate) fn gpus(host: &Host, inventory: &Inventory) -> Vec<Gpu> {
    let functions =
        || inventory.functions.iter().filter(|(_, function)| function.role == Role::Gpu);
    let mut gpus: Vec<Gpu> = functions().map(|(&id, _)| information(host, id)).collect();
    if gpus.iter().all(|gpu| gpu.minor.is_none()) {
        // With no driver to ask, number them as it would: in bus order, and only its own.
        let any_nvidia = functions().any(|(_, function)| function.nvidia);
        let numbered =
            gpus.iter_mut().filter(|gpu| inventory.functions[&gpu.bus_id].nvidia == any_nvidia);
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
    let path = host.beside("proc").join(format!("driver/nvidia/gpus/{bus_id}/information"));
    let mut text = String::new();
    if path.is_file() {
        // Without this file, all that is lost is the means to name the GPU by its UUID.
        let _ = File::open(path).and_then(|file| file.take(4096).read_to_string(&mut text));
    }
    let field = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        // The driver prints question marks for what it has not read from the GPU yet.
        Some(value.trim().to_owned()).filter(|value| !value.contains('?'))
    };
    Gpu {
        bus_id,
        minor: field("Device Minor").and_then(|minor| minor.parse().ok()).map(Minor),
        uuid: field("GPU UUID"),
        model: field("Model"),
    }
}
