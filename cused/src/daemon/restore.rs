//! The daemon's part in a restore: leases that have a manifest's names, and their containers.

use std::path::Path;

use anyhow::{Context, Result};
use capabilities::{Capabilities, Capability};
use service::Name;
use service::config::Config;
use service::control::ErrorCode;
use service::control::cused::TaskReply;
use topology::remap::Manifest;

use super::leases::{self, Leases};
use super::oci::Spec;
use super::record::Record;
use super::{cdi, tasks};
use crate::checkpoint::{Offer, Plan};
use crate::families::TableOptions;
use crate::seccomp::filter;

/// Narrows the devices that a new record has on offer to those that take the manifest's places.
pub(super) fn follow_manifest(
    config: &Config,
    record: &mut Record,
    text: &str,
    map: &[(String, String)],
) -> Result<Plan> {
    let bad_request = |cause| ErrorCode::BadRequest.error(cause);
    let saved = Manifest::from_json(text).map_err(|error| bad_request(error.to_string()))?;
    let named: Capabilities = record.capabilities.parse().map_err(bad_request)?;
    let offer = Offer {
        gpus: &record.gpus,
        nics: &record.nics,
        capabilities: record.imex_channel.map_or(named, |_| named.with(Capability::ImexChannel)),
        tables: &TableOptions::of(config),
    };
    let plan = Plan::for_manifest(&saved, &offer, map)?;
    let own = plan.manifest(&saved);
    record.gpus = own.gpus.iter().map(|gpu| gpu.bus_id.to_string()).collect();
    record.nics = own.nics.iter().map(|nic| nic.ibdev.clone()).collect();
    record.mig_instances.clone_from(&own.mig_instances);
    record.capabilities = plan.granted.to_string();
    record.manifest = Some(own.to_json()?);
    record.has_saved_names = true;
    Ok(plan)
}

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
