//! What is wrong with a lease, for `lease show`, the metrics and the log.

use std::collections::BTreeMap;
use std::time::Instant;

use service::config::Config;
use service::control::cused::{Fault, LeaseReply, State};
use service::{Name, xids};

use super::record::Record;

/// With a fault of these kinds, no new container would work.
const CLOSING: [&str; 3] = ["worker", "helper", "view"];

/// What has been found out in the background, as a request must not wait for it.
#[derive(Clone, Default)]
pub(super) struct Findings {
    /// Why sysfsd does not serve.
    pub(super) sysfsd: Option<String>,
    /// The leases that have failed to open: when, and why.
    pub(super) failures: BTreeMap<Name, (Instant, String)>,
    pub(super) missing_nics: BTreeMap<Name, Vec<String>>,
}

impl Findings {
    fn faults(&self, config: &Config, name: &Name, record: &Record) -> Vec<Fault> {
        let mut all = Vec::new();
        let mut add = |kind: &str, cause| all.push(Fault { kind: kind.to_owned(), cause });
        let stopped = |what: &str, pid| format!("its {what} is stopped; run `kill -CONT {pid}`");
        match (record.worker.as_ref().filter(|worker| worker.is_alive()), self.failures.get(name)) {
            (None, Some((_, cause))) => add("worker", format!("it stays closed for now: {cause}")),
            (None, None) => add("worker", "its worker has ended, and gets replaced".to_owned()),
            (Some(worker), _) if worker.is_stopped() => {
                add("worker", stopped("worker", worker.pid))
            }
            (Some(_), _) => {
                for helper in &record.helpers {
                    let (what, process) = (&helper.order.command, &helper.process);
                    if !process.is_alive() {
                        add("helper", format!("its {what} has ended, and gets replaced"));
                    } else if process.is_stopped() {
                        add("helper", stopped(what, process.pid));
                    }
                }
            }
        }
        self.sysfsd
            .iter()
            .for_each(|cause| add("view", format!("its /sys is not served: {cause}")));
        for gpu in &record.gpus {
            xids::fault(config, gpu).into_iter().for_each(|cause| add("gpu", cause));
        }
        for nic in self.missing_nics.get(name).into_iter().flatten() {
            add("nic", format!("the NIC {nic} is gone; it works again once it has registered"));
        }
        for id in record.stranded() {
            add(
                "container",
                format!("the container {id} has lost its devices with a worker; restart it"),
            );
        }
        all
    }

    /// A lease as it is at this moment.
    pub(super) fn describe(&self, config: &Config, name: &Name, record: &Record) -> LeaseReply {
        let mut reply = record.describe(name);
        reply.faults = self.faults(config, name, record);
        if reply.faults.iter().any(|fault| CLOSING.contains(&fault.kind.as_str())) {
            reply.lease.state = State::Closed;
        }
        reply
    }
}
