//! The requests that `sysfsd serve` takes, and its replies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use topology::{MigInstance, NicIdentity};

use super::Labels;
use crate::{Edits, Name};

/// The daemon's control socket, in the run directory.
pub const SOCKET: &str = "sysfsd.sock";

#[doc(hidden)]
pub use self::ViewRequest as Request;

/// A request to `sysfsd serve`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum ViewRequest {
    /// Mounts a view of some of the source's devices. The reply is the [`View`].
    Create(NewView),
    /// Mounts a snapshot of this host, in place of any view that has the name and these labels.
    /// The reply is the [`View`].
    Serve {
        /// The view's name.
        name: Name,
        /// The text of a snapshot's file.
        snapshot: String,
        /// The client's notes, which the daemon only stores.
        #[serde(default)]
        labels: Labels,
    },
    /// The reply is every [`View`].
    List {},
    /// Removes a view, if there is one of that name. The reply is null.
    Remove {
        /// The view's name.
        name: Name,
    },
    /// The reply is a [`DevicesReply`], with the source's devices as they are now.
    Devices {},
}

/// The devices of a view that is to be made. Naming no device means all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewView {
    /// The name, or `None` for a random one.
    pub name: Option<Name>,
    /// The GPUs, each by minor, UUID or bus id.
    pub gpus: Vec<String>,
    /// The NICs, each by uverbs node or ibdev.
    pub nics: Vec<String>,
    /// The client's notes, which the daemon only stores.
    pub labels: Labels,
}

/// A mounted view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// The view's name.
    pub name: Name,
    /// The view's mount point.
    pub path: PathBuf,
    /// The labels that it was created with.
    pub labels: Labels,
    /// When it was created, in seconds since 1970.
    pub created: u64,
    /// What a runtime must add to a container to give it the view.
    pub edits: Edits,
}

/// A machine's GPUs and NICs, as a scheduler needs them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    /// Whether the source is this host's sysfs.
    pub live: bool,
    /// NVIDIA's GPUs, in bus order.
    pub gpus: Vec<Gpu>,
    /// The RDMA NICs, in bus order.
    pub nics: Vec<Nic>,
}

/// All that the daemon says of the devices. New keys go here, as a client may write [`Devices`] as
/// a literal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DevicesReply {
    /// The keys that every release sends.
    #[serde(flatten)]
    pub devices: Devices,
    /// For this host's NICs that have a uverbs node, by ibdev: what names each in a request, even
    /// after it is renamed.
    #[serde(default)]
    pub nic_identities: BTreeMap<String, NicIdentity>,
    /// The instances of each GPU that MIG has split, by the GPU's bus id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mig: BTreeMap<String, Vec<MigInstance>>,
    /// More about each GPU, by bus id.
    #[serde(default)]
    pub gpu_details: BTreeMap<String, Details>,
    /// More about each NIC, by ibdev.
    #[serde(default)]
    pub nic_details: BTreeMap<String, Details>,
}

/// The facts by which a user may choose a GPU or a NIC. Each is absent where it is unknown, or is
/// of the other kind of device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// The PCI function.
    pub bus_id: Option<String>,
    /// The root complex, such as `pci0000:40`.
    pub pcie_root: Option<String>,
    /// A switch's bus id, the same for all devices that reach each other through switches alone.
    pub pcie_switch: Option<String>,
    /// The product's name.
    pub product: Option<String>,
    /// A GPU's UUID.
    pub uuid: Option<String>,
    /// `InfiniBand`, `Ethernet` or `EFA`, of a NIC's first port.
    pub link_layer: Option<String>,
}

/// A GPU. A distance is less for a better path: 0 to itself, up to 99 by NVLink, then 100 for
/// `PIX`, 200 for `PXB`, 300 for `PHB`, 400 for `NODE` and 500 for `SYS`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The GPU's bus id.
    pub name: String,
    /// The GPU's NUMA node, if known.
    pub numa_node: Option<u32>,
    /// Whether the GPU still answers on its bus, and has had no critical Xid.
    pub healthy: bool,
    /// The distance to each of [`Devices::gpus`].
    pub to_gpus: Vec<u32>,
    /// The distance to each of [`Devices::nics`].
    pub to_nics: Vec<u32>,
}

/// An RDMA NIC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    /// The NIC's ibdev.
    pub name: String,
    /// The NIC's NUMA node, if known.
    pub numa_node: Option<u32>,
    /// Whether the NIC has a uverbs node and a port that is up.
    pub healthy: bool,
}
