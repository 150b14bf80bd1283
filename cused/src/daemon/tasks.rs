//! Tasks: processes of the host's that enter a lease with no runtime, as those of a Slurm step do.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, ensure};
use service::Name;
use service::control::cused::TaskReply;
use service::control::{self, ErrorCode};

use super::leases::Leases;
use super::process::Process;
use super::record::Record;
use super::{containers, workers};
use crate::lease::window::FilterFacts;
use crate::seccomp::filter::{self, Allowances};
use crate::worker::WorkerRequest;

pub(super) fn open_lease(leases: &Leases<'_>, name: &Name) -> Result<Record> {
    let record = leases.get(name)?;
    ensure!(record.is_open(), "the lease {name} is closed, as its worker has died");
    ensure!(record.joined_to.is_none(), "the lease {name} is joined to another");
    Ok(record)
}

pub(super) fn describe(
    leases: &Leases<'_>,
    name: &Name,
    user_namespaces: bool,
) -> Result<TaskReply> {
    let record = open_lease(leases, name)?;
    // A task had no filter before, so it gets gpugate's rules alone, as an unconfined container does.
    let allowed = Allowances { user_namespaces, host_calls: true };
    let program = filter::compile_masks(&record.trapped, allowed);
    Ok(TaskReply::new(record.describe(name), program.to_bytes()))
}

pub(super) fn start(
    leases: &Leases<'_>,
    name: &Name,
    task: &str,
    pid: i32,
    uid: u32,
    fds: &[OwnedFd],
) -> Result<()> {
    let [listener] = fds else { return Err(ErrorCode::BadRequest.error("no listener came")) };
    open_lease(leases, name)?;
    let no_process = || ErrorCode::NotFound.error(format!("there is no process {pid}"));
    containers::note_container(
        leases,
        name,
        task,
        &Process::find(pid).ok_or_else(no_process)?,
        None,
    )?;
    // Root's task keeps every Linux capability.
    let facts = FilterFacts { cannot_open_mappings: uid != 0, ..FilterFacts::OF_RUN };
    let socket = workers::socket(leases.config, name);
    control::call_with(&socket, &WorkerRequest::Listen(facts), &[listener.as_fd()])
}
