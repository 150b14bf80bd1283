//! One container's grant.

use capabilities::{Driver, Policy};
use topology::DeviceNumber;

pub(crate) struct Lease {
    pub(crate) policy: Policy,
    pub(crate) devices: Vec<Device>,
    /// Real nodes that the container opens for itself, by their paths below `/dev`.
    pub(crate) passed_through: Vec<(String, DeviceNumber)>,
}

/// A device that the container reaches only through the filter.
pub(crate) struct Device {
    /// Its path below `/dev`.
    pub(crate) path: String,
    pub(crate) driver: Driver,
    pub(crate) real: DeviceNumber,
    /// The CUSE node that the container has in its place.
    pub(crate) node: DeviceNumber,
}

impl Lease {
    /// Every node that the container gets.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, DeviceNumber)> {
        let filtered = self.devices.iter().map(|device| (device.path.as_str(), device.node));
        filtered.chain(self.passed_through.iter().map(|(path, number)| (path.as_str(), *number)))
    }
}
