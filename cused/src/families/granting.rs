//! A lease while the families add to it.

use anyhow::Result;
use capabilities::Policy;
use topology::{DeviceNumber, Machine};

use super::helper::Helper;
use super::named_gpus::NamedGpus;
use super::tables::TableOptions;
use crate::lease::{Access, ContainerSpec, Device, Lease, Node, SavedNames};
use crate::transport::Opening;
use crate::transport::cuse::{Channel, Numbering};

pub(crate) struct GrantOptions<'a> {
    pub(crate) policy: Policy,
    pub(crate) tables: &'a TableOptions,
    /// A device that is not named here keeps the host's name.
    pub(crate) names: &'a SavedNames,
    pub(crate) gpus: &'a NamedGpus,
    pub(crate) imex_channel: Option<u32>,
    pub(crate) numbering: Numbering,
    /// For tests: `nvidiactl` and `nvidia-uvm` even with no GPU.
    pub(crate) nvidia_without_gpu: bool,
}

pub(crate) struct Granting<'a> {
    /// Only the devices that were asked for.
    pub(crate) machine: &'a mut Machine,
    pub(crate) options: GrantOptions<'a>,
    pub(crate) lease: Lease,
    /// Processes that a family has started, and that end with the worker.
    pub(crate) helpers: Vec<Helper>,
    /// The family whose turn it is.
    pub(super) family: &'static str,
    pub(super) channels: Vec<(usize, Channel)>,
    pub(super) openings: Vec<Opening>,
}

/// A device for [`Granting::add_device`].
pub(crate) struct NewDevice {
    /// The node's path below `/dev`.
    pub(crate) path: String,
    pub(crate) real: DeviceNumber,
    pub(crate) opening: Opening,
    /// As in [`Device`].
    pub(crate) is_forwarded: bool,
    /// As in [`Node`].
    pub(crate) is_mount_point: bool,
}

impl<'a> Granting<'a> {
    pub(super) fn new(machine: &'a mut Machine, options: GrantOptions<'a>) -> Self {
        let container = ContainerSpec::default();
        let lease = Lease { policy: options.policy, devices: Vec::new(), container };
        let (helpers, channels, openings) = Default::default();
        Self { machine, options, lease, helpers, family: "", channels, openings }
    }

    /// Adds a device whose ioctls the family's proxy judges, and the container's node for it.
    pub(crate) fn add_device(&mut self, new: NewDevice) -> Result<&Device> {
        let NewDevice { path, real, opening, is_forwarded, is_mount_point } = new;
        let index = self.lease.devices.len();
        let (node, access) = if matches!(opening, Opening::Caller) {
            (real, Access::Real)
        } else {
            let (channel, node) = Channel::register(&path, &mut self.options.numbering)?;
            self.channels.push((index, channel));
            (node, Access::Cuse)
        };
        self.openings.push(opening);
        let seen = Node { path: path.clone(), number: node, access, is_mount_point };
        self.lease.container.nodes.push(seen);
        let device = Device { index, family: self.family, path, real, node, is_forwarded };
        self.lease.devices.push(device);
        Ok(&self.lease.devices[index])
    }
}
