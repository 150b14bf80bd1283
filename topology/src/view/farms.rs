//! The symlink farms. Each is rebuilt from the devices' own links, so a farm can name only
//! devices that the view holds.

use std::collections::BTreeMap;

use crate::model::closure::is_owner;
use crate::model::ids::{BusId, DeviceNumber};
use crate::model::node::{Dir, Node};
use crate::model::path;

pub(super) const NET_FARM: &str = "class/net";
pub(super) const VIRTUAL_NET: &str = "devices/virtual/net";
const FUNCTIONS: &str = "bus/pci/devices";
const BUSES: &str = "class/pci_bus";
/// A directory that stands where a bridge would, above the buses of former ids.
const MOVED: &str = "devices/virtual/moved";
/// Readers and runtimes expect these even of a machine with no device.
const ALWAYS: [&str; 4] = [FUNCTIONS, "class", "devices", "fs/cgroup"];

pub(crate) fn build(tree: &mut Dir) {
    let mut links = Vec::new();
    if let Some(devices) = tree.dir("devices") {
        devices.walk("devices", &mut |at, device| {
            links.extend(entries(path::name(at), device).map(|entry| (entry, at.to_owned())));
        });
    }
    for (entry, device) in links {
        tree.add(&entry, Node::Link(device));
    }
    for (entry, function) in strays(tree) {
        tree.add(&entry, Node::Link(function));
    }
    for dir in ALWAYS {
        tree.make(dir);
    }
}

fn target<'a>(tree: &'a Dir, farm: &str, name: &str) -> Option<&'a String> {
    match tree.get(&path::join(farm, name))? {
        Node::Link(target) => Some(target),
        _ => None,
    }
}

/// libcuda keeps a GPU's bus id through a restore, and libraries look the GPU up by that. So both
/// farms lead from each former id to the function's real directory.
pub(crate) fn add_former_ids(tree: &mut Dir, former_ids: &BTreeMap<BusId, BusId>) {
    // All are looked up first, as two GPUs may have changed places.
    let look_up = |(real, former): (&BusId, &BusId)| {
        let function = target(tree, FUNCTIONS, &real.to_string())?.clone();
        let bus = target(tree, BUSES, &real.bus_name()).and_then(|bus| tree.dir(bus));
        Some((*former, function, bus.cloned().unwrap_or_default()))
    };
    let moves: Vec<_> = former_ids.iter().filter_map(look_up).collect();
    for (former, function, _) in &moves {
        tree.make(FUNCTIONS).0.insert(former.to_string(), Node::Link(function.clone()));
    }
    for (former, _, bus) in moves {
        let name = former.bus_name();
        let place = format!("{MOVED}/pci_bus/{name}");
        *tree.make(&place) = bus;
        tree.make(BUSES).0.insert(name.clone(), Node::Link(place));
        // The bus may be a real one too, whose other functions must still be found.
        let mut on_bus = tree.make(FUNCTIONS).0.clone();
        on_bus.retain(|id, _| id.starts_with(&name));
        tree.make(MOVED).0.extend(on_bus);
    }
}

/// NCCL finds a function as `class/pci_bus/BUS/../../BUS_ID`. A vendor's file may spread one bus
/// over several made-up switches, as no kernel does, and then that path needs a link.
fn strays(tree: &Dir) -> Vec<(String, String)> {
    let stray = |name: &String| {
        let function = target(tree, FUNCTIONS, name)?;
        let bus = target(tree, BUSES, &BusId::from_name(name)?.bus_name())?;
        let expected = path::join(path::parent(path::parent(bus)), name);
        (expected != *function).then(|| (expected, function.clone()))
    };
    tree.dir(FUNCTIONS).into_iter().flat_map(|farm| farm.0.keys()).filter_map(stray).collect()
}

/// The paths in the farms at which the kernel lists a device.
fn entries(name: &str, device: &Dir) -> impl Iterator<Item = String> {
    let owner = |link| match device.0.get(link) {
        Some(Node::Link(target)) if is_owner(link, target) => Some(target),
        _ => None,
    };
    let subsystem = owner("subsystem").map(|subsystem| {
        let devices = if subsystem.starts_with("bus/") { "/devices" } else { "" };
        format!("{subsystem}{devices}/{name}")
    });
    let driver = owner("driver").map(|driver| format!("{driver}/{name}"));
    let group = owner("iommu_group").map(|group| format!("{group}/devices/{name}"));
    let node =
        device.text("dev").and_then(DeviceNumber::parse).map(|number| format!("dev/char/{number}"));
    [subsystem, driver, group, node].into_iter().flatten()
}
