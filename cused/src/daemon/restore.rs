//! The daemon's part in a container's checkpoint and restore.

use std::path::Path;

use anyhow::{Context, Result};
use service::Name;
use service::control::cused::TaskReply;

use super::leases::{self, Leases};
use super::oci::Spec;
use super::{cdi, tasks};
use crate::seccomp::filter;

pub(super) fn manifest(leases: &Leases<'_>, name: &Name) -> Result<String> {
    leases.get(name)?.manifest.with_context(|| {
        format!("the worker of the lease {name} is of an earlier release, and has no manifest")
    })
}

pub(super) fn prepare(leases: &Leases<'_>, bundle: &Path, name: &Name) -> Result<TaskReply> {
    let record = tasks::open_lease(leases, name)?;
    Spec::change(bundle, |spec| {
        spec.remove_leases(&leases::views(leases.config))?;
        spec.add(&record.edits, &leases.program, &cdi::hook_args(leases.config))
    })?;
    let program = filter::compile_listener(leases.traps().notified.iter().chain(&record.trapped));
    Ok(TaskReply::new(record.describe(name), program.to_bytes()))
}
