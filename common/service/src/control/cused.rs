//! The requests that `cused serve` takes, and its replies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use capabilities::Isolation;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use topology::remap::MigRecord;

use super::Labels;
use crate::config::Config;
use crate::{Edits, Mount, Name, Node};

/// The daemon's control socket, in the run directory.
pub const SOCKET: &str = "cused.sock";
/// The seccomp profile that containers need, in the run directory.
pub const PROFILE: &str = "seccomp.json";
/// Where every container that has a lease gets the preload, by which such a container is known.
pub const PRELOAD_PATH: &str = "/dev/.gpugate-preload.so";
/// The CDI kind of leases.
pub const LEASE_KIND: &str = "gpugate.io/lease";
/// The flag of a hook that stands for a device that is yet to be leased. Unlike a variable or an
/// annotation, a hook cannot come from an image or a pod.
pub const WANTS_FLAG: &str = "--wants";

/// Sends a request to the daemon of this configuration, and waits for its reply.
pub fn ask<T: DeserializeOwned>(config: &Config, request: &LeaseRequest) -> Result<T> {
    super::call(&config.run_dir.join(SOCKET), request)
}

/// The CDI name of the device that a hook with this command line stands for, if any.
pub fn wanted_device(args: &[String]) -> Option<&str> {
    match args {
        [program, .., flag, device] if program == "cused" && flag == WANTS_FLAG => Some(device),
        _ => None,
    }
}

/// The first release's [`LeaseRequest`]. A client may match it with no wildcard, so it cannot grow.
#[doc(hidden)]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Request {
    Create(NewLease),
    List {},
    Show {
        name: Name,
    },
    Remove {
        name: Name,
        #[serde(default)]
        force: bool,
    },
    Join {
        bundle: PathBuf,
    },
}

/// A request to `cused serve`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum LeaseRequest {
    /// Makes a lease. The reply is a [`LeaseReply`].
    Create(NewLease),
    /// The reply is a [`LeaseReply`] for every lease.
    List {},
    /// The reply is one [`LeaseReply`].
    Show {
        /// The lease's name.
        name: Name,
    },
    /// Removes a lease. The reply is null.
    Remove {
        /// The lease's name.
        name: Name,
        /// Remove it even if a container still runs on it, whose devices then fail.
        #[serde(default)]
        force: bool,
    },
    /// The part of `Start` that joins a container's leases. The reply is a [`JoinReply`].
    Join {
        /// The runtime's directory for the container.
        bundle: PathBuf,
    },
    /// Logs the CDI hook's failure, as crun discards what a hook prints. The reply is null.
    HookFailed {
        /// The runtime's id for the container.
        container: String,
        /// The error.
        cause: String,
    },
    /// Like `Create`, with settings that a [`NewLease`] has no room for.
    CreateWith {
        /// The devices and capabilities.
        lease: NewLease,
        /// The further settings.
        options: LeaseOptions,
    },
    /// Sent by the CDI hook when a container is about to start. It joins the container's leases,
    /// and counts the container as theirs. The reply is a [`JoinReply`].
    Start {
        /// The runtime's directory for the container.
        bundle: PathBuf,
        /// The runtime's id for the container.
        container: String,
        /// The container's first process.
        pid: i32,
    },
    /// Sent by `gpugate-runtime`. It leases the devices that a bundle's hooks ask for, and rewrites
    /// its `config.json` with those and with the seccomp rules. The reply is null.
    Prepare {
        /// The runtime's directory for the container.
        bundle: PathBuf,
        /// The process that will start the container, and that owns a new lease until then.
        owner_pid: i32,
    },
    /// Asks what a task needs in order to enter a lease. A task is a process of the host's that no
    /// runtime starts, such as one of a Slurm step. The reply is a [`TaskReply`].
    DescribeTask {
        /// The lease's name.
        name: Name,
        /// Whether the filter lets the task make user namespaces.
        user_namespaces: bool,
    },
    /// Brings the listener of that filter, and counts the task as one of the lease's containers.
    /// The reply is null.
    StartTask {
        /// The lease's name.
        name: Name,
        /// The task's name among the lease's containers.
        task: String,
        /// The task's process.
        pid: i32,
        /// The user that the task will run as.
        uid: u32,
    },
    /// The reply is the text of the lease's manifest.
    Save {
        /// The lease's name.
        name: Name,
    },
    /// Rewrites the `config.json` of a checkpointed container, with this lease in the place of
    /// those that it had. The reply is a [`TaskReply`], whose filter only adds a listener.
    PrepareRestore {
        /// The runtime's directory for the container.
        bundle: PathBuf,
        /// The lease's name.
        name: Name,
    },
    /// Brings the listener of that filter, for one restored process. The reply is null.
    Listen {
        /// The runtime's directory for the container.
        bundle: PathBuf,
        /// The runtime's id for the container.
        container: String,
        /// The container's first process.
        pid: i32,
    },
}

/// What a task must apply to itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskReply {
    /// The lease, whose edits lack the driver's files, as a task has the host's.
    pub lease: LeaseReply,
    /// The seccomp filter, as the bytes of its `struct sock_filter`s.
    pub filter: Vec<u8>,
}

impl TaskReply {
    /// A reply with these keys.
    pub fn new(lease: LeaseReply, filter: Vec<u8>) -> Self {
        Self { lease, filter }
    }
}

impl LeaseRequest {
    /// The oldest request that makes this lease, so that an earlier daemon refuses only what it
    /// could not do.
    pub fn create(lease: NewLease, options: LeaseOptions) -> Self {
        if options == LeaseOptions::default() {
            Self::Create(lease)
        } else {
            Self::CreateWith { lease, options }
        }
    }
}

/// The settings of a new lease that the first release lacked. New keys go here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LeaseOptions {
    /// The IMEX channel of the lease's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imex_channel: Option<u32>,
    /// Whether the lease's containers go without `/dev/infiniband/rdma_cm`.
    pub withhold_rdma_cm: bool,
    /// Who makes the GPUs' requests, or `None` for the configuration's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// The text of a manifest, whose names and capabilities the lease gets. The lease's devices
    /// are then those on offer; with none, the manifest's own are taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// Devices of that manifest, each with the device that is to take its place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub map: Vec<(String, String)>,
}

/// The devices and settings of a lease that is to be made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewLease {
    /// The name, or `None` for a random one.
    pub name: Option<Name>,
    /// The GPUs, each by minor, UUID or bus id, and MIG instances by UUID.
    pub gpus: Vec<String>,
    /// The NICs, each by uverbs node or ibdev.
    pub nics: Vec<String>,
    /// The capabilities, in the syntax of `--caps`.
    pub capabilities: String,
    /// The lease is removed once this process and the lease's containers have ended.
    pub owner_pid: Option<i32>,
    /// The client's notes, which the daemon only stores.
    pub labels: Labels,
}

/// A lease, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// The lease's name.
    pub name: Name,
    /// Whether the lease serves.
    pub state: State,
    /// The GPUs, by bus id.
    pub gpus: Vec<String>,
    /// The NICs, by ibdev.
    pub nics: Vec<String>,
    /// The capabilities that it was granted.
    pub capabilities: String,
    /// The labels that it was created with.
    pub labels: Labels,
    /// When it was created, in seconds since 1970.
    pub created: u64,
    /// The process whose end removes the lease, if it has one.
    pub owner_pid: Option<i32>,
    /// The lease's worker, while that lives.
    pub worker_pid: Option<i32>,
    /// The lease whose worker serves this one too, as one container has both.
    pub joined_to: Option<Name>,
    /// The runtime's ids of the containers that run on it.
    pub containers: Vec<String>,
    /// The name by which a runtime with CDI gives the lease to a container.
    pub cdi_device: String,
    /// What a runtime without CDI must add to a container instead.
    pub edits: Edits,
}

/// All that the daemon says of a lease. New keys go here, as a client may write a [`Lease`] as a
/// literal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeaseReply {
    /// The keys that every release sends.
    #[serde(flatten)]
    pub lease: Lease,
    /// The IMEX channel of the lease's GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imex_channel: Option<u32>,
    /// The MIG instances. Of a GPU that has any here, the lease has nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mig_instances: Vec<MigRecord>,
    /// Messages about what the lease's containers will lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Who makes the GPUs' requests.
    #[serde(default)]
    pub isolation: Isolation,
    /// What is wrong with the lease now. An open lease may have some too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
}

/// Something that keeps a lease from serving, in whole or in part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// What is at fault: `worker`, `helper`, `view`, `gpu`, `nic` or `container`. Later releases
    /// may add others.
    pub kind: String,
    /// What has happened, and the cure.
    pub cause: String,
}

impl From<Lease> for LeaseReply {
    fn from(lease: Lease) -> Self {
        Self {
            lease,
            imex_channel: None,
            mig_instances: Vec::new(),
            warnings: Vec::new(),
            isolation: Isolation::Strict,
            faults: Vec::new(),
        }
    }
}

/// The view and the GPUs that a container gets from all its leases together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joined {
    /// The view that it is to have in place of its leases' own, if it has several.
    pub view: Vec<Mount>,
    /// The GPUs, by bus id.
    pub gpus: Vec<String>,
}

/// All that the CDI hook puts into a container. New keys go here, as with [`LeaseReply`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JoinReply {
    /// The keys that every release sends.
    #[serde(flatten)]
    pub joined: Joined,
    /// The only MIG instances that the container's `/proc` is to list.
    #[serde(default)]
    pub mig_instances: Vec<MigRecord>,
    /// NVIDIA's libraries on the host, by each name that the container is to have them under.
    #[serde(default)]
    pub libraries: BTreeMap<String, PathBuf>,
    /// NVIDIA's programs, and the vendor files for its capabilities.
    #[serde(default)]
    pub files: Vec<Mount>,
    /// The nodes of its leases, which a runtime cannot make in a user namespace.
    #[serde(default)]
    pub nodes: Vec<Node>,
    /// By bus id, the minor of each GPU that has a manifest's name and not the host's.
    #[serde(default)]
    pub saved_minors: BTreeMap<String, u32>,
}

impl From<Joined> for JoinReply {
    fn from(joined: Joined) -> Self {
        let (mig_instances, libraries, files, nodes, saved_minors) = Default::default();
        Self { joined, mig_instances, libraries, files, nodes, saved_minors }
    }
}

/// Whether a lease's devices work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The lease's worker serves its devices.
    Open,
    /// The lease cannot serve for now, as its worker, a helper of that, or sysfsd is dead or
    /// stopped. [`LeaseReply::faults`] says which.
    Closed,
}
