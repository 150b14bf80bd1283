//! Restores what a dump lost, and fills in what a description leaves to the kernel.
//!
//! Apart from [`value`], nothing here replaces what a source has.

use nix::errno::Errno;

use crate::error::Result;
use crate::model::ids::BusId;
use crate::model::inventory::{Class, Inventory, parent_device};
use crate::model::node::{Dir, Node, Value};
use crate::model::path;
use crate::source::config_space::{Buses, Identity};

/// Undoes what archivers and editors do to a value.
pub(crate) fn value(path: &str, mut bytes: Vec<u8>) -> Value {
    let (dir, name) = path::split(path);
    if name == "config" {
        return Ok(bytes);
    }
    // tar pads a file to the size that sysfs claimed for it.
    let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    if let Some(text) = str::from_utf8(&bytes[..end]).ok().filter(|text| !text.contains('\0')) {
        let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // NCCL cuts the last byte without looking at it.
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        bytes = text.into_bytes();
    }
    // A read that failed leaves an empty file, and NCCL relies on the error.
    let can_fail = dir.ends_with("gid_attrs/types")
        || dir.ends_with("gid_attrs/ndevs")
        || (path::name(path::parent(dir)) == "net"
            && matches!(name, "speed" | "duplex" | "carrier"));
    if can_fail && bytes.is_empty() { Err(Errno::EINVAL) } else { Ok(bytes) }
}

pub(crate) fn tree(tree: &mut Dir) -> Result<()> {
    let inventory = Inventory::take(tree)?;
    for (&id, function) in &inventory.functions {
        repair_function(tree, id, &function.path);
    }
    for class in Class::ALL {
        let farm = path::join("class", class.name());
        for (_, dir) in inventory.of(class) {
            register(tree, dir, &farm, parent_device(dir));
            // libibverbs and libibumad refuse to start without these. Every kernel has these values.
            match class {
                Class::Verbs => _ = tree.make(&farm).add_line("abi_version", 6),
                Class::Mad => _ = tree.make(&farm).add_line("abi_version", 5),
                Class::Ibdev | Class::Netdev => {}
            }
        }
    }
    Ok(())
}

/// Gives a directory what makes it a device to libudev and NCCL. `parent` is above it.
pub(crate) fn register<'a>(
    tree: &'a mut Dir,
    dir: &str,
    subsystem: &str,
    parent: Option<&str>,
) -> &'a mut Dir {
    tree.make(subsystem);
    let device = tree.make(dir);
    device.add_value("uevent", Ok(Vec::new())).add("subsystem", Node::Link(subsystem.to_owned()));
    if let Some(parent) = parent {
        device.add("device", Node::Link(parent.to_owned()));
    }
    device
}

fn repair_function(tree: &mut Dir, id: BusId, dir: &str) {
    let function = tree.make(dir);
    let identity = Identity::of(function);
    let config = identity.header(Buses::below(id, function));
    function
        .add_value("config", Ok(config))
        .add_line("uevent", identity.uevent(id))
        .add_line("modalias", identity.modalias())
        // lspci gives up without these.
        .add_line("irq", 0)
        .add_line("resource", [["0x0000000000000000"; 3].join(" ").as_str(); 7].join("\n"));
    let affinity = [("cpuaffinity", "local_cpus"), ("cpulistaffinity", "local_cpulist")]
        .map(|(name, from)| (name, function.text(from).map(str::to_owned)));
    register(tree, dir, "bus/pci", None);

    let bridge = path::parent(dir);
    let bus = format!("{bridge}/pci_bus/{}", id.bus_name());
    tree.make(bridge).add_value("uevent", Ok(Vec::new()));
    let bus = register(tree, &bus, "class/pci_bus", Some(bridge));
    for (name, cpus) in affinity {
        if let Some(cpus) = cpus {
            bus.add_line(name, cpus);
        }
    }
}
