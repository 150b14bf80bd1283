//! A lease as its supervisor keeps it, on disk too.

use serde::{Deserialize, Serialize};
use service::control::Labels;
use service::control::cused::{Lease, State};
use service::{Edits, Name, records};
use topology::DeviceNumber;

use super::cdi;
use super::process::Process;
use crate::seccomp::Mask;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) created: u64,
    pub(super) labels: Labels,
    pub(super) owner: Option<Process>,
    /// By bus id, which a reboot does not change.
    pub(super) gpus: Vec<String>,
    /// By ibdev.
    pub(super) nics: Vec<String>,
    /// As they were named.
    pub(super) capabilities: String,

    // The other fields are of the lease's latest worker.
    pub(super) granted: String,
    pub(super) worker: Option<Process>,
    pub(super) joined_to: Option<Name>,
    /// The lease's own CUSE nodes, by their paths below `/dev`.
    pub(super) nodes: Vec<(String, DeviceNumber)>,
    pub(super) trapped: Vec<Mask>,
    /// Without the driver's files, which are looked up when they are needed.
    pub(super) edits: Edits,
    /// Each with the runtime's id and its first process. Some may have ended.
    pub(super) containers: Vec<(String, Process)>,
}

impl records::Record for Record {
    const FORMAT: &str = "gpugate-lease";
    const VERSION: u32 = 1;
}

impl Record {
    pub(super) fn is_open(&self) -> bool {
        self.worker.as_ref().is_some_and(Process::is_alive)
    }

    /// The ids of its containers that still run.
    pub(super) fn running(&self) -> Vec<String> {
        let running = self.containers.iter().filter(|container| container.1.is_alive());
        running.map(|container| container.0.clone()).collect()
    }

    pub(super) fn describe(&self, name: &Name) -> Lease {
        let is_open = self.is_open();
        Lease {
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
        }
    }
}

#[test]
fn each_version_opens() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/lease-v1.json");
    let record: Record = records::read(sample.as_ref()).unwrap();
    let lease = record.describe(&"job".parse().unwrap());
    assert_eq!((lease.gpus, lease.nics), (vec!["0000:45:00.0".into()], vec!["rxe0".into()]));
    // Its processes are of another boot.
    assert_eq!((lease.state, lease.containers.len()), (State::Closed, 0));
    assert_eq!((record.nodes.len(), record.containers.len(), lease.edits.nodes.len()), (4, 1, 5));
}
