//! One container's grant.

use capabilities::Policy;
use capabilities::nvidia::{Filter, Node, Version};
use serde::{Deserialize, Serialize};
use topology::{BusId, DeviceNumber};

pub(crate) struct Lease {
    pub(crate) policy: Policy,
    pub(crate) devices: Vec<Device>,
    pub(crate) gpus: Option<Gpus>,
    /// Real nodes that the container opens for itself, by their paths below `/dev`.
    pub(crate) passed_through: Vec<(String, DeviceNumber)>,
    /// Real nodes that it has only because libraries look for them, and cannot open.
    pub(crate) shown: Vec<(String, DeviceNumber)>,
}

pub(crate) struct Gpus {
    pub(crate) driver: Version,
    pub(crate) bus_ids: Vec<BusId>,
    /// It holds the driver's names for them.
    pub(crate) filter: Filter,
}

/// A kind of device file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    Verbs,
    Nvidia(Node),
}

/// A device that the container reaches only through the filter.
pub(crate) struct Device {
    /// Its path below `/dev`.
    pub(crate) path: String,
    pub(crate) driver: Driver,
    pub(crate) real: DeviceNumber,
    /// The CUSE node that the container has in its place.
    pub(crate) node: DeviceNumber,
    pub(crate) nic: Option<Nic>,
}

/// What a NIC keeps when its numbers change.
#[derive(Serialize, Deserialize)]
pub(crate) struct Nic {
    pub(crate) ibdev: String,
    pub(crate) bus_id: Option<BusId>,
}

impl Lease {
    /// Every node that the container may open.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, DeviceNumber)> {
        let filtered = self.devices.iter().map(|device| (device.path.as_str(), device.node));
        filtered.chain(self.passed_through.iter().map(|(path, number)| (path.as_str(), *number)))
    }

    pub(crate) fn has_nic(&self) -> bool {
        self.devices.iter().any(|device| device.driver == Driver::Verbs)
    }
}
