//! The symlink farms. Each is rebuilt from the devices' own links, so a farm can name only
//! devices that the view holds.

use crate::closure::is_owner;
use crate::ids::{BusId, DeviceNumber};
use crate::node::{Dir, Node};
use crate::path;

/// Readers and runtimes expect these even of a machine with no device.
const ALWAYS: [&str; 4] = ["bus/pci/devices", "class", "devices", "fs/cgroup"];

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

/// NCCL finds a function as `class/pci_bus/BUS/../../BUS_ID`. A vendor's file may spread one bus
/// over several made-up switches, as no kernel does, and then that path needs a link.
fn strays(tree: &Dir) -> Vec<(String, String)> {
    let target = |link: &str| match tree.get(link) {
        Some(Node::Link(target)) => Some(target),
        _ => None,
    };
    let stray = |name: &String| {
        let function = target(&path::join("bus/pci/devices", name))?;
        let bus = target(&path::join("class/pci_bus", &BusId::from_name(name)?.bus_name()))?;
        let expected = path::join(path::parent(path::parent(bus)), name);
        (expected != *function).then(|| (expected, function.clone()))
    };
    tree.dir("bus/pci/devices")
        .into_iter()
        .flat_map(|farm| farm.0.keys())
        .filter_map(stray)
        .collect()
}

/// Where the kernel lists a device.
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
