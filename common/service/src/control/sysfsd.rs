//! What `sysfsd serve` is asked.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::{Edits, Name};

/// Its control socket, in the run directory.
pub const SOCKET: &str = "sysfsd.sock";

/// A request, with what its reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// A [`View`] of some of the source's devices.
    Create(NewView),
    /// A [`View`] of a snapshot of this host, in place of any that has the name and these labels.
    Serve {
        /// Its name.
        name: Name,
        /// The text of a snapshot's file.
        snapshot: String,
        /// The client's own.
        #[serde(default)]
        labels: Labels,
    },
    /// Every [`View`].
    List {},
    /// Nothing. There need be no such view.
    Remove {
        /// Which.
        name: Name,
    },
    /// The source's [`Devices`], as they are now.
    Devices {},
}

/// What a view is to hold. Naming no device means all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewView {
    /// Without one, it gets a random name.
    pub name: Option<Name>,
    /// Each by minor, UUID or bus id.
    pub gpus: Vec<String>,
    /// Each by node or ibdev.
    pub nics: Vec<String>,
    /// The client's own.
    pub labels: Labels,
}

/// A mounted view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// Its name.
    pub name: Name,
    /// Where it is mounted.
    pub path: PathBuf,
    /// As it was created with.
    pub labels: Labels,
    /// When, in seconds since 1970.
    pub created: u64,
    /// What gives it to a container.
    pub edits: Edits,
}

/// What a scheduler needs to know of a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    /// Whether the source is this host's sysfs.
    pub live: bool,
    /// NVIDIA's, in bus order.
    pub gpus: Vec<Gpu>,
    /// In bus order.
    pub nics: Vec<Nic>,
}

/// A GPU. A distance is less for a better path: 0 to itself, up to 99 by NVLink, then 100 for
/// `PIX`, 200 for `PXB`, 300 for `PHB`, 400 for `NODE` and 500 for `SYS`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// Its bus id.
    pub name: String,
    /// Where it sits.
    pub numa_node: Option<u32>,
    /// Whether it still answers on its bus.
    pub healthy: bool,
    /// The distance to each of [`Devices::gpus`].
    pub to_gpus: Vec<u32>,
    /// The distance to each of [`Devices::nics`].
    pub to_nics: Vec<u32>,
}

/// An RDMA NIC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    /// Its ibdev.
    pub name: String,
    /// Where it sits.
    pub numa_node: Option<u32>,
    /// Whether it has a uverbs node and a port that is up.
    pub healthy: bool,
}
