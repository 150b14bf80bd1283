//! Which grants have lost their pod.
//!
//! kubelet has no call to release a device. But a pod-resources `List` makes it forget the pods
//! that have ended, once it knows all its pods, and each device list from a plugin makes it write
//! its checkpoint. A grant that a new enough checkpoint lacks is therefore one that kubelet will
//! never give a container again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use service::Name;

use crate::api::{Pod, PodList};
use crate::checkpoint::Checkpoint;

/// How long kubelet may take to record a reply.
const GRACE: Duration = Duration::from_secs(10);
/// Some endings do not show in the list of pods, so no checkpoint is trusted for longer.
const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct Collector {
    first_seen: BTreeMap<Name, SystemTime>,
    /// Each pod's namespace, name and number of devices, last time.
    pods: BTreeSet<(String, String, usize)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(crate) orphans: Vec<Name>,
    /// A checkpoint costs kubelet a write to disk, so one is not asked for every time.
    pub(crate) wants_new_checkpoint: bool,
}

impl Collector {
    /// The grants, the pods and the checkpoint must have been read in that order.
    pub(crate) fn review(
        &mut self,
        grants: &[Name],
        pods: PodList,
        checkpoint: &Checkpoint,
        now: SystemTime,
    ) -> Findings {
        let summary = |pod: Pod| {
            let held = pod.containers.iter().flat_map(|container| &container.held);
            let count = held.map(|held| held.ids.len()).sum();
            (pod.namespace, pod.name, count)
        };
        let pods = pods.pods.into_iter().map(summary).collect();
        let is_stale = pods != self.pods
            || now.duration_since(checkpoint.written).is_ok_and(|age| age > MAX_AGE);
        self.pods = pods;
        self.first_seen.retain(|name, _| grants.contains(name));

        let mut findings = Findings::default();
        for name in grants {
            let is_new = !self.first_seen.contains_key(name);
            let first_seen = *self.first_seen.entry(name.clone()).or_insert(now);
            if checkpoint.entries.iter().any(|entry| entry.grant == *name) {
                findings.wants_new_checkpoint |= is_stale || is_new;
            } else if checkpoint.written >= first_seen + GRACE {
                findings.orphans.push(name.clone());
            } else {
                findings.wants_new_checkpoint = true;
            }
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::Entry;

    /// Reviews the grant `a`. Gives whether it is an orphan, and whether a checkpoint is wanted.
    fn review(it: &mut Collector, pod: &str, holds: &str, written: u64, now: u64) -> [bool; 2] {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let (none, grant) = (String::new, holds.parse().unwrap());
        let entry = Entry { pod: none(), container: none(), resource: none(), grant };
        let checkpoint = Checkpoint { written: at(written), entries: vec![entry] };
        let pods = PodList { pods: vec![Pod { name: pod.into(), ..Pod::default() }] };
        let findings = it.review(&["a".parse().unwrap()], pods, &checkpoint, at(now));
        [!findings.orphans.is_empty(), findings.wants_new_checkpoint]
    }

    #[test]
    fn only_a_checkpoint_from_well_after_a_grant_can_make_it_an_orphan() {
        let it = &mut Collector::default();
        assert_eq!(review(it, "pod", "b", 99, 100), [false, true]);
        assert_eq!(review(it, "pod", "b", 109, 110), [false, true]);
        assert_eq!(review(it, "pod", "b", 109, 9999), [false, true]);
        assert_eq!(review(it, "pod", "b", 110, 9999), [true, false]);
    }

    #[test]
    fn a_held_grant_costs_a_checkpoint_only_after_a_change_or_a_minute() {
        let it = &mut Collector::default();
        assert_eq!(review(it, "pod", "a", 100, 100), [false, true]);
        assert_eq!(review(it, "pod", "a", 100, 160), [false, false]);
        assert_eq!(review(it, "pod", "a", 100, 161), [false, true]);
        assert_eq!(review(it, "pod", "a", 161, 162), [false, false]);
        assert_eq!(review(it, "next", "a", 161, 163), [false, true]);
    }
}
