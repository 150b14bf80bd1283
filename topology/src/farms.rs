//! The symlink farms. Each is rebuilt from the devices' own links, so a farm can name only
//! devices that the view holds.

use crate::closure::is_owner;
use crate::ids::DeviceNumber;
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
    for dir in ALWAYS {
        tree.make(dir);
    }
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
