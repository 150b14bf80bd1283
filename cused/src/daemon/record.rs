//! A lease as its supervisor keeps it, on disk too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use capabilities::{Capabilities, Capability, Isolation};
use serde::{Deserialize, Serialize};
use service::control::Labels;
use service::control::cused::{Lease, LeaseReply, State};
use service::{Edits, Name, records};
use topology::remap::{Manifest, MigRecord};
use topology::{DeviceNumber, NicIdentity};

use super::cdi;
use super::process::Process;
use crate::families::HelperOrder;
use crate::seccomp::Mask;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) created: u64,
    pub(super) labels: Labels,
    pub(super) owner: Option<Process>,
    /// By bus id, which a reboot does not change.
    pub(super) gpus: Vec<String>,
    /// The lease has only these of their GPUs. This key and the next are new in version 2.
    #[serde(default)]
    pub(super) mig_instances: Vec<MigRecord>,
    #[serde(default)]
    pub(super) imex_channel: Option<u32>,
    /// By ibdev, as the host last named them.
    pub(super) nics: Vec<String>,
    /// One for each of `nics`. Version 1 has none, and gets them with its next worker.
    #[serde(default)]
    pub(super) nic_identities: Vec<NicIdentity>,
    /// This key is new in version 2.
    #[serde(default)]
    pub(super) withhold_rdma_cm: bool,
    /// So is this one.
    #[serde(default)]
    pub(super) isolation: Isolation,
    /// As they were named.
    pub(super) capabilities: String,
    /// Whether the lease was made from a manifest, and so keeps the names of its own. This key and
    /// `manifest` are new in version 2.
    #[serde(default)]
    pub(super) has_saved_names: bool,

    // The other fields are of the lease's latest worker.
    pub(super) granted: String,
    /// The text of the manifest of all that the worker serves.
    #[serde(default)]
    pub(super) manifest: Option<String>,
    pub(super) worker: Option<Process>,
    /// This key, `is_joined` and `stranded` are new in version 2.
    #[serde(default)]
    pub(super) helpers: Vec<Helper>,
    pub(super) joined_to: Option<Name>,
    /// Whether the worker serves other leases too. The view of the first is then of them all.
    #[serde(default)]
    pub(super) is_joined: bool,
    /// The lease's own CUSE nodes, by their paths below `/dev`.
    pub(super) nodes: Vec<(String, DeviceNumber)>,
    pub(super) trapped: Vec<Mask>,
    /// Without the driver's files, which are looked up when they are needed.
    pub(super) edits: Edits,
    /// Each with the runtime's id and its first process. Some may have ended.
    pub(super) containers: Vec<(String, Process)>,
    /// Their bundles, by id, as crun names none for an exec. This key is new in version 2.
    #[serde(default)]
    pub(super) bundles: BTreeMap<String, PathBuf>,
    /// The first processes of the containers whose listeners ended with an earlier worker.
    #[serde(default)]
    pub(super) stranded: Vec<Process>,
}

/// A process that serves a worker, and how to start another in its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Helper {
    pub(super) process: Process,
    pub(super) order: HelperOrder,
}

impl records::Record for Record {
    const FORMAT: &str = "gpugate-lease";
    const VERSION: u32 = 2;
}

impl Record {
    pub(super) fn is_open(&self) -> bool {
        self.worker.as_ref().is_some_and(Process::is_alive)
    }

    /// What finds the whole GPUs and the MIG instances again.
    pub(super) fn gpu_selectors(&self) -> Vec<String> {
        let is_split = |gpu: &str| self.mig_instances.iter().any(|it| it.bus_id.to_string() == gpu);
        let whole = self.gpus.iter().filter(|gpu| !is_split(gpu));
        whole.chain(self.mig_instances.iter().map(|it| &it.uuid)).cloned().collect()
    }

    /// What finds the NICs again, whichever NICs have their names by now.
    pub(super) fn nic_selectors(&self) -> Vec<String> {
        let identities = Vec::from_iter(self.nic_identities.iter().map(NicIdentity::to_string));
        if identities.is_empty() { self.nics.clone() } else { identities }
    }

    /// By bus id, the minors that differ from the host's.
    pub(super) fn saved_minors(&self) -> BTreeMap<String, u32> {
        let text = self.manifest.as_deref().filter(|_| self.has_saved_names);
        let own = text.and_then(|text| Manifest::from_json(text).ok());
        let renamed = own.iter().flat_map(|it| &it.gpus).filter(|it| it.minor != it.host_minor);
        renamed.map(|gpu| (gpu.bus_id.to_string(), gpu.minor.0)).collect()
    }

    /// Adds what another lease grants, for a worker that is to serve both.
    pub(super) fn absorb(&mut self, part: &Self) -> Result<()> {
        ensure!(!part.has_saved_names, "one was made from a manifest, and takes no other devices");
        let has_umad =
            |list: &str| list.parse().is_ok_and(|it: Capabilities| it.has(Capability::Umad));
        // The runtime has made each lease's nodes already, and the view must show just those.
        let (ours, theirs) = (has_umad(&self.capabilities), has_umad(&part.granted));
        let without = if ours { &part.nics } else { &self.nics };
        ensure!(
            ours == theirs || without.is_empty(),
            "only some have umad; give it to every lease with a NIC, or to none"
        );
        if !part.nics.is_empty() {
            self.withhold_rdma_cm =
                part.withhold_rdma_cm && (self.nics.is_empty() || self.withhold_rdma_cm);
        }
        // Only one part has GPUs, and only they differ by it.
        if !part.gpus.is_empty() {
            self.isolation = part.isolation;
            self.imex_channel = part.imex_channel;
        }
        self.nodes.extend_from_slice(&part.nodes);
        self.gpus.extend(part.gpu_selectors());
        self.nics.extend(part.nic_selectors());
        self.capabilities += &format!(",{}", part.granted);
        Ok(())
    }

    /// The ids of its containers that still run.
    pub(super) fn running(&self) -> Vec<String> {
        let running = self.containers.iter().filter(|container| container.1.is_alive());
        running.map(|container| container.0.clone()).collect()
    }

    /// The ids of those that have lost their devices.
    pub(super) fn stranded(&self) -> Vec<&str> {
        let stranded = self.containers.iter().filter(|it| self.stranded.contains(&it.1));
        stranded.filter(|it| it.1.is_alive()).map(|it| it.0.as_str()).collect()
    }

    pub(super) fn describe(&self, name: &Name) -> LeaseReply {
        let is_open = self.is_open();
        let mut reply = LeaseReply::from(Lease {
            name: name.clone(),
            state: if is_open { State::Open } else { State::Closed },
            gpus: self.gpus.clone(),
            nics: self.nics.clone(),
            capabilities: self.granted.clone(),
            labels: self.labels.clone(),
            created: self.created,
            owner_pid: self.owner.as_ref().map(|owner| owner.pid),
            worker_pid: self.worker.as_ref().filter(|_| is_open).map(|worker| worker.pid),
            joined_to: self.joined_to.clone(),
            containers: self.running(),
            cdi_device: cdi::device(name),
            edits: self.edits.clone(),
        });
        reply.isolation = self.isolation;
        reply.mig_instances.clone_from(&self.mig_instances);
        reply.imex_channel = self.imex_channel;
        reply
    }
}

#[test]
fn each_version_opens() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/lease-v1.json");
    let record: Record = records::read(sample.as_ref()).unwrap();
    let lease = record.describe(&"job".parse().unwrap()).lease;
    assert_eq!((lease.gpus, lease.nics), (vec!["0000:45:00.0".into()], vec!["rxe0".into()]));
    // Its processes are of another boot.
    assert_eq!((lease.state, lease.containers.len()), (State::Closed, 0));
    assert_eq!((record.nodes.len(), record.containers.len(), lease.edits.nodes.len()), (4, 1, 5));
    assert_eq!((record.nic_selectors(), record.withhold_rdma_cm), (vec!["rxe0".into()], false));

    let record: Record = records::read(sample.replace("v1", "v2").as_ref()).unwrap();
    assert_eq!((&*record.nics[0], record.withhold_rdma_cm), ("rxe_new", true));
    assert_eq!(record.nic_selectors(), ["devices/virtual/infiniband/rxe0@505400fffe123456-1"]);

    let record: Record = records::read(sample.replace("v1", "v2-mig").as_ref()).unwrap();
    let instance = "MIG-a1050122-2222-2222-2222-222222222200";
    assert_eq!(record.gpu_selectors(), ["0000:43:00.0", instance]);
    assert_eq!(record.imex_channel, Some(3));
}

#[test]
fn joined_leases_show_just_the_nodes_that_their_parts_have() {
    let join = |parts: &[(&str, &str, bool)]| {
        let mut whole = Record::default();
        for &(nic, granted, withhold_rdma_cm) in parts {
            let nics = nic.split_terminator(' ').map(String::from).collect();
            let granted = granted.to_owned();
            whole.absorb(&Record { nics, granted, withhold_rdma_cm, ..Record::default() }).ok()?;
        }
        Some(whole.withhold_rdma_cm)
    };
    let (gpu, plain) = (("", "compute", false), ("a", "verbs", false));
    let (withheld, umad) = (("b", "verbs", true), ("c", "verbs,umad", true));
    assert_eq!([join(&[gpu, withheld]), join(&[umad, gpu])], [Some(true); 2]);
    assert_eq!([join(&[plain, withheld]), join(&[withheld, plain])], [Some(false); 2]);
    assert_eq!([join(&[plain, umad]), join(&[umad, gpu, plain])], [None; 2]);
}
