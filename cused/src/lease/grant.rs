//! One container's grant.

use capabilities::Policy;
use topology::DeviceNumber;

use super::container::ContainerSpec;

pub(crate) struct Lease {
    pub(crate) policy: Policy,
    pub(crate) devices: Vec<Device>,
    pub(crate) container: ContainerSpec,
}

impl Lease {
    /// Whether the worker makes ioctls itself, and so waits in a driver and writes into callers.
    pub(crate) fn forwards(&self) -> bool {
        self.devices.iter().any(|device| device.is_forwarded)
    }
}

/// A device whose ioctls the worker judges.
pub(crate) struct Device {
    /// The device's place in [`Lease::devices`].
    pub(crate) index: usize,
    /// The name of the family that judges the ioctls.
    pub(crate) family: &'static str,
    /// The node's path below `/dev`.
    pub(crate) path: String,
    pub(crate) real: DeviceNumber,
    /// The numbers of the container's node: a CUSE node's, unless the caller opens the real device.
    pub(crate) node: DeviceNumber,
    /// Whether the worker runs the ioctls on a copy. Otherwise all of them run in the caller.
    pub(crate) is_forwarded: bool,
}
