//! What `cused serve` is asked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::{Edits, Mount, Name};

/// Its control socket, in the run directory.
pub const SOCKET: &str = "cused.sock";
/// The seccomp profile that containers need, in the run directory.
pub const PROFILE: &str = "seccomp.json";

/// A request, with what its reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    /// A [`Lease`].
    Create(NewLease),
    /// Every [`Lease`].
    List {},
    /// A [`Lease`].
    Show {
        /// Which.
        name: Name,
    },
    /// Nothing.
    Remove {
        /// Which.
        name: Name,
        /// Even if a container still runs on it, whose devices then fail.
        #[serde(default)]
        force: bool,
    },
    /// A [`Joined`]. The CDI hook asks this when a container is about to start.
    Join {
        /// The runtime's directory for the container.
        bundle: PathBuf,
    },
    /// Nothing. The CDI hook has its failure logged, as crun discards what a hook prints.
    HookFailed {
        /// The runtime's id for the container.
        container: String,
        /// The error.
        cause: String,
    },
}

/// What a lease is to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewLease {
    /// Without one, it gets a random name.
    pub name: Option<Name>,
    /// Each by minor, UUID or bus id.
    pub gpus: Vec<String>,
    /// Each by node or ibdev.
    pub nics: Vec<String>,
    /// As for `--caps`.
    pub capabilities: String,
    /// The lease is removed once this process and the lease's containers have ended.
    pub owner_pid: Option<i32>,
    /// The client's own.
    pub labels: Labels,
}

/// A lease, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// Its name.
    pub name: Name,
    /// Whether its worker serves.
    pub state: State,
    /// By bus id.
    pub gpus: Vec<String>,
    /// By ibdev.
    pub nics: Vec<String>,
    /// What it was granted.
    pub capabilities: String,
    /// As it was created with.
    pub labels: Labels,
    /// When, in seconds since 1970.
    pub created: u64,
    /// Its owner, if it has one.
    pub owner_pid: Option<i32>,
    /// Its worker, while that lives.
    pub worker_pid: Option<i32>,
    /// The lease whose worker serves this one too, as one container has both.
    pub joined_to: Option<Name>,
    /// The runtime's ids of the containers that run on it under the profile.
    pub containers: Vec<String>,
    /// Its name for a runtime that has CDI.
    pub cdi_device: String,
    /// The same, for one that has not.
    pub edits: Edits,
    /// What its containers will lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What a container's leases come to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joined {
    /// The view that it is to have in place of its leases' own, if it has several.
    pub view: Vec<Mount>,
    /// By bus id.
    pub gpus: Vec<String>,
    /// NVIDIA's libraries on the host, by each name that the container is to have them under.
    #[serde(default)]
    pub libraries: BTreeMap<String, PathBuf>,
    /// NVIDIA's programs, and the vendor files for its capabilities.
    #[serde(default)]
    pub files: Vec<Mount>,
}

/// Whether a lease's devices work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// They do.
    Open,
    /// Its worker is dead. It gets a new one, with new nodes, once its containers have ended.
    Closed,
}
