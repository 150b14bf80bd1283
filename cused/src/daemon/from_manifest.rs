//! A lease that is made from a manifest, and so has its names.

use anyhow::Result;
use capabilities::{Capabilities, Capability};
use service::config::Config;
use service::control::ErrorCode;
use topology::remap::Manifest;

use super::record::Record;
use crate::checkpoint::{Offer, Plan};
use crate::families::TableOptions;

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
