//! Logs each fault of a lease as it comes, and the end of the last. This has a thread of its own,
//! so that nothing that mends a lease can hold it up.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use serde::de::IgnoredAny;
use service::control::cused::{Fault, LeaseReply};
use service::control::{self, sysfsd};
use service::{Name, lock};

use super::leases::Leases;

const PAUSE: Duration = Duration::from_secs(1);
/// A restart of sysfsd takes less, and fails no read.
const SYSFSD_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn watch(leases: &Leases<'_>) -> ! {
    let socket = leases.config.run_dir.join(sysfsd::SOCKET);
    let mut logged = BTreeMap::<Name, Vec<Fault>>::new();
    loop {
        let request = sysfsd::ViewRequest::List {};
        let has_leases = !lock(&leases.table).is_empty();
        let reply = has_leases
            .then(|| control::call_within::<IgnoredAny>(SYSFSD_TIMEOUT, &socket, &request, &[]));
        lock(&leases.findings).sysfsd = reply.and_then(Result::err).map(|it| format!("{it:#}"));

        let earlier = std::mem::take(&mut logged);
        for LeaseReply { lease, faults, .. } in leases.list() {
            let (name, old) = (&lease.name, earlier.get(&lease.name).map_or(&[][..], |old| old));
            for fault in faults.iter().filter(|fault| !old.contains(fault)) {
                tracing::error!("lease {name}: {}", fault.cause);
            }
            if faults.is_empty() && !old.is_empty() {
                tracing::info!("lease {name}: it has no fault any more");
            }
            logged.insert(lease.name, faults);
        }
        thread::sleep(PAUSE);
    }
}
