//! Replacing a lease's worker, or a helper of that, which has died.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use service::{Name, control, lock};

use super::leases::{Changes, Leases};
use super::process::Process;
use super::record::Record;
use super::{cgroups, workers};
use crate::worker::WorkerRequest;

/// Between tries at a lease whose devices are missing, as they are early in a boot.
const RETRY: Duration = Duration::from_secs(5);
/// The worker's thread for requests does nothing that takes long.
const WORKER_TIMEOUT: Duration = Duration::from_secs(5);

fn is_whole(record: &Record) -> bool {
    record.is_open() && record.helpers.iter().all(|helper| helper.process.is_alive())
}

/// A container that is restarted at once must not have to wait for the next sweep.
pub(super) fn before_start(leases: &Leases<'_>, granted: &[(Name, Record)]) -> Result<()> {
    for (name, record) in granted {
        if !is_whole(record) {
            repair(leases, &mut lock(&leases.changes), name)?;
        }
    }
    Ok(())
}

pub(super) fn repair(leases: &Leases<'_>, changes: &mut Changes, name: &Name) -> Result<()> {
    let Ok(record) = leases.get(name) else { return Ok(()) };
    if record.is_open() {
        return replace_helpers(leases, changes, name, &record);
    }
    if lock(&leases.findings).failures.get(name).is_some_and(|last| last.0.elapsed() < RETRY) {
        return Ok(());
    }
    // A helper that was stopped has not seen its worker go.
    record.helpers.iter().try_for_each(|helper| helper.process.kill())?;
    let opened = leases.open(changes, name, record);
    let failures = &mut lock(&leases.findings).failures;
    match opened {
        Ok(()) => {
            failures.remove(name);
            tracing::warn!("lease {name}: open again, with a new worker");
        }
        Err(error) => _ = failures.insert(name.clone(), (Instant::now(), format!("{error:#}"))),
    }
    Ok(())
}

/// Running containers go on, as their worker stays.
fn replace_helpers(
    leases: &Leases<'_>,
    changes: &mut Changes,
    name: &Name,
    record: &Record,
) -> Result<()> {
    for (index, helper) in record.helpers.iter().enumerate() {
        if helper.process.is_alive() || record.worker.as_ref().is_some_and(Process::is_stopped) {
            continue;
        }
        let command = &helper.order.command;
        let (child, socket) = helper.order.start()?;
        let pid = child.id();
        changes.children.push(child);
        if let Err(error) = cgroups::enter(leases.config, name, pid) {
            tracing::warn!("lease {name}: its {command} has no limits: {error:#}");
        }
        let process = Process::find(pid.cast_signed()).context("a helper is not in /proc")?;
        let request = WorkerRequest::Helper { name: command.clone() };
        let worker = workers::socket(leases.config, name);
        control::call_within::<()>(WORKER_TIMEOUT, &worker, &request, &[socket.as_fd()])?;
        let mut table = lock(&leases.table);
        let record = table.get_mut(name).context("it is gone")?;
        record.helpers[index].process = process;
        tracing::warn!("lease {name}: its {command} had ended, and has been replaced");
        leases.records.save(name, record)?;
    }
    Ok(())
}
