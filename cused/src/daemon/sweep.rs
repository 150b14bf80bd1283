//! Collecting leases whose owner is gone, repairing the others, and noticing new tables,
//! new devices and renamed NICs.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use service::{Name, lock, records};
use topology::LiveSysfs;

use super::leases::{Changes, Leases};
use super::offers::Offers;
use super::remount::Remounts;
use super::repair::repair;
use super::{cdi, cgroups, edits, workers};

const PAUSE: Duration = Duration::from_secs(1);
const LEFTOVERS_EVERY: Duration = Duration::from_secs(60);

pub(super) fn sweep(leases: &Leases<'_>, mut offers: Offers) -> ! {
    let mut cleared: Option<Instant> = None;
    let mut remounts = Remounts::default();
    loop {
        leases.refresh_profile();
        offers.refresh(leases);
        let names: Vec<Name> = lock(&leases.table).keys().cloned().collect();
        for name in &names {
            follow_nics(leases, name);
            if let Err(error) = maintain(leases, &mut lock(&leases.changes), name) {
                tracing::error!("lease {name}: {error:#}");
            }
        }
        remounts.follow(leases, &names);
        {
            let findings = &mut *lock(&leases.findings);
            findings.failures.retain(|name, _| names.contains(name));
            findings.missing_nics.retain(|name, _| names.contains(name));
        }
        {
            let changes = &mut lock(&leases.changes);
            changes.children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
            cgroups::names()
                .iter()
                .filter(|name| !leases.records.has(name))
                .for_each(cgroups::remove);
            if cleared.is_none_or(|last| last.elapsed() > LEFTOVERS_EVERY) {
                cleared = Some(Instant::now());
                if let Err(error) = clear_leftovers(leases) {
                    tracing::debug!("cannot clear what is left of old leases: {error:#}");
                }
            }
        }
        thread::sleep(PAUSE);
    }
}

/// Keeps a lease's list of NICs in the host's present names, and notes those that are gone.
/// Opening a NIC does not depend on it.
fn follow_nics(leases: &Leases<'_>, name: &Name) {
    let identities = lock(&leases.table).get(name).map(|record| record.nic_identities.clone());
    let mut missing = Vec::new();
    for identity in identities.into_iter().flatten() {
        let sysfs = LiveSysfs::open("/sys".as_ref());
        let found = sysfs.ok().and_then(|sysfs| sysfs.find_nic(&identity));
        let mut table = lock(&leases.table);
        let Some(record) = table.get_mut(name) else { return };
        let mut listed = record.nic_identities.iter().zip(&mut record.nics);
        match (listed.find(|it| *it.0 == identity), found) {
            (Some((_, old)), Some(nic)) if old != nic.name() => {
                tracing::info!("lease {name}: the NIC {old} is now named {}", nic.name());
                nic.name().clone_into(old);
            }
            (Some((_, old)), None) if sees_every_nic() => missing.push(old.clone()),
            _ => {}
        }
    }
    lock(&leases.findings).missing_nics.insert(name.clone(), missing);
}

/// In exclusive RDMA mode, a NIC that is out of sight may be in its container's network namespace.
fn sees_every_nic() -> bool {
    !fs::read("/sys/module/ib_core/parameters/netns_mode").is_ok_and(|mode| mode.starts_with(b"N"))
}

/// Removes a lease whose owner has ended, and repairs any other.
fn maintain(leases: &Leases<'_>, changes: &mut Changes, name: &Name) -> Result<()> {
    let Ok(record) = leases.get(name) else { return Ok(()) };
    let is_orphan = record.owner.as_ref().is_some_and(|owner| !owner.is_alive());
    if is_orphan && record.running().is_empty() {
        return leases.remove(changes, name, false);
    }
    repair(leases, changes, name)
}

fn clear_leftovers(leases: &Leases<'_>) -> Result<()> {
    let is_gone = |name: &Name| !leases.records.has(name);
    let found = [
        cdi::names(leases.config),
        records::names(Path::new(edits::NODES), ""),
        records::names(&workers::sockets(leases.config), ""),
    ];
    found.iter().flatten().filter(|name| is_gone(name)).try_for_each(|name| leases.clear(name))?;
    leases.remove_views(is_gone)
}
