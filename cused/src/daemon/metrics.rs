//! The daemon's metrics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use service::control;
use service::control::cused::{LeaseReply, State};
use service::metrics::{Family, Value};

use super::leases::Leases;
use super::workers;
use crate::worker::{Counts, WorkerRequest};

/// Prometheus gives a whole scrape ten seconds.
const WORKER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn gather(leases: &Leases<'_>) -> Vec<Family> {
    let all = leases.list();
    let states = [(State::Open, "open"), (State::Closed, "closed")].map(|(state, label)| {
        let count = all.iter().filter(|reply| reply.lease.state == state).count();
        (vec![("state", label.to_owned())], Value::Gauge(count))
    });
    let (mut all_faults, mut verdicts, mut latencies) = (Vec::new(), Vec::new(), Vec::new());
    for LeaseReply { lease, faults, .. } in &all {
        let name = ("lease", lease.name.to_string());
        let mut kinds = BTreeMap::<&str, usize>::new();
        faults.iter().for_each(|fault| *kinds.entry(&fault.kind).or_default() += 1);
        all_faults.extend(kinds.iter().map(|(&kind, &count)| {
            (vec![name.clone(), ("kind", kind.to_owned())], Value::Gauge(count))
        }));
        if kinds.contains_key("worker") || lease.joined_to.is_some() {
            continue;
        }
        let socket = workers::socket(leases.config, &lease.name);
        let counts = control::call_within(WORKER_TIMEOUT, &socket, &WorkerRequest::Counts, &[]);
        let Ok(Counts { denied, in_caller, forwarded, latency }) = counts else { continue };
        let each = [("denied", denied), ("in-caller", in_caller), ("forwarded", forwarded)];
        verdicts.extend(each.map(|(verdict, count)| {
            let labels = vec![name.clone(), ("verdict", verdict.to_owned())];
            (labels, Value::Counter(count.load(Relaxed)))
        }));
        latencies.push((vec![name], latency.value()));
    }
    vec![
        Family { name: "gpugate_leases", help: "Leases, by state.", values: states.into() },
        Family { name: "gpugate_lease_faults", help: "Faults, by kind.", values: all_faults },
        Family { name: "gpugate_requests", help: "Requests, by verdict.", values: verdicts },
        Family {
            name: "gpugate_request_seconds",
            help: "Time in the worker, with the driver's for a forwarded request.",
            values: latencies,
        },
    ]
}
