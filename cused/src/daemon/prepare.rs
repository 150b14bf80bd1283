//! The daemon's half of `gpugate-runtime`: a container's lease, and its seccomp rules.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use capabilities::Capabilities;
use service::control::cused::NewLease;
use service::lock;

use super::bundle::Bundle;
use super::leases::{self, Leases};
use super::oci::Spec;
use super::{cdi, containers, offers};
use crate::families;
use crate::lease::IMAGE_VARIABLE;
use crate::seccomp::Base;

/// If this fails after it has made a lease, the lease ends with its owner.
pub(super) fn prepare(leases: &Leases<'_>, dir: &Path, owner_pid: i32) -> Result<()> {
    let config = leases.config;
    Spec::change(dir, |spec| {
        let wanted = spec.take_wanted()?;
        let nodes = Vec::from_iter(lock(&leases.table).values().flat_map(|it| it.nodes.clone()));
        let is_leased = |major| nodes.iter().any(|node| u64::from(node.1.major) == major);
        if !wanted.is_empty() {
            spec.remove_gone_leases(&leases::views(config))?;
        }
        spec.remove_stray_rules(is_leased)?;

        let bundle = spec.bundle()?;
        let mut own_leases = containers::granted(leases, &bundle);
        if !wanted.is_empty() {
            let new = NewLease { owner_pid: Some(owner_pid), ..lease_for(&wanted, &bundle)? };
            let name = leases.create(new, &Default::default())?.lease.name;
            let record = leases.get(&name)?;
            spec.add(&record.edits, &leases.program, &cdi::hook_args(config))?;
            own_leases.push((name, record));
        }
        for (_, record) in &own_leases {
            spec.leave_nodes_to_hook(&record.edits)?;
        }
        let own = bundle.profile();
        if !own.is_some_and(|own| own.notifies_cused(config)) {
            // The engine has settled the rules that depend on capabilities.
            spec.set_profile(&Base::of_container(own).merge(config, &leases.traps(), &[])?)?;
        }
        Ok(())
    })
}

/// `wanted` are CDI names, such as `gpugate.io/gpu=0`.
fn lease_for(wanted: &[String], bundle: &Bundle) -> Result<NewLease> {
    let mut new = NewLease::default();
    for device in wanted {
        let found = device.split_once('=').and_then(|(kind, name)| {
            Some((families::catalogs().find(|it| offers::kind(it) == kind)?, name))
        });
        let (catalog, name) = found.with_context(|| format!("{device:?} is no GPU or NIC"))?;
        (catalog.list_in)(&mut new).push(name.to_owned());
    }
    if !new.gpus.is_empty() {
        let asked = bundle.variable(IMAGE_VARIABLE).parse();
        let asked = asked.map_err(|cause| anyhow!("{IMAGE_VARIABLE}: {cause}"))?;
        new.capabilities = Capabilities::default().for_gpu(asked).to_string();
    }
    Ok(new)
}
