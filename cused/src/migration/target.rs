//! Which lease a container is restored on.

use anyhow::{Result, ensure};
use capabilities::Capability;
use clap::Args;
use service::Name;
use service::config::Config;
use service::control::cused::{LeaseOptions, LeaseReply, LeaseRequest, NewLease, ask};
use topology::remap::{Device, GpuRecord, Manifest};

use crate::checkpoint::{ContainerRecord, MapOption, manifest_of_served};
use crate::lease::first_bus_id;

#[derive(Args)]
pub(crate) struct Target {
    /// A GPU on offer, by minor, UUID or bus id; a list with commas, or all
    #[arg(long, value_name = "G", value_delimiter = ',')]
    gpu: Vec<String>,
    /// An RDMA NIC on offer, by node (uverbs0) or ibdev (mlx5_0); a list with commas, or all
    #[arg(long, value_name = "U", value_delimiter = ',')]
    uverbs: Vec<String>,
    #[command(flatten)]
    pairs: MapOption,
    /// In place of those, a lease that was made from the container's manifest
    #[arg(long, value_name = "NAME", conflicts_with_all = ["gpu", "uverbs", "map"])]
    lease: Option<Name>,
}

/// Whether a job that had the lease of `saved` finds all its names in the lease of `own`.
fn has_names_of(own: &Manifest, saved: &Manifest) -> bool {
    let names = |it: &Manifest| {
        let gpu = |gpu: &GpuRecord| {
            (gpu.minor, gpu.device_instance, gpu.pci_id.clone(), first_bus_id(it, gpu))
        };
        let mut gpus = Vec::from_iter(it.gpus.iter().map(gpu));
        let mut nics = Vec::from_iter(it.nics.iter().map(|nic| (nic.node.clone(), nic.number)));
        gpus.sort_by_key(|gpu| gpu.0);
        nics.sort_by(|one, other| one.0.cmp(&other.0));
        (gpus, nics, it.mig_instances.clone())
    };
    names(own) == names(saved)
}

fn has_devices_of(own: &Manifest, saved: &Manifest) -> bool {
    fn contains<D: Device>(own: &[D], saved: &[D]) -> bool {
        saved.iter().all(|saved| own.iter().any(|own| own.identity() == saved.identity()))
    }
    contains(&own.gpus, &saved.gpus) && contains(&own.nics, &saved.nics)
}

impl Target {
    pub(super) fn is_empty(&self) -> bool {
        let Self { gpu, uverbs, pairs, lease } = self;
        gpu.is_empty() && uverbs.is_empty() && pairs.map.is_empty() && lease.is_none()
    }

    /// Finds or makes the lease. A new one ends with this process, or with its last container.
    pub(super) fn lease(
        &self,
        config: &Config,
        saved: &Manifest,
        record: &ContainerRecord,
    ) -> Result<Name> {
        if let Some(name) = &self.lease {
            ensure!(
                has_names_of(&manifest_of_served(config, name)?, saved),
                "the devices of the lease {name} lack the container's names; make it with \
                 `cused lease create --restore`, from the container's manifest"
            );
            return Ok(name.clone());
        }
        if self.is_empty() && is_as_it_was(config, &record.lease, saved).unwrap_or(false) {
            return Ok(record.lease.clone());
        }
        // On another node, the channel with the old number may be someone else's.
        let channel = Capability::ImexChannel.to_string();
        let capabilities = saved.capabilities.iter().filter(|name| **name != channel);
        let new = NewLease {
            gpus: self.gpu.clone(),
            nics: self.uverbs.clone(),
            // The daemon still holds them against its configuration.
            capabilities: Vec::from_iter(capabilities.cloned()).join(","),
            owner_pid: Some(std::process::id().cast_signed()),
            ..NewLease::default()
        };
        let mut options = LeaseOptions::default();
        options.isolation = Some(record.isolation);
        options.withhold_rdma_cm = record.withhold_rdma_cm;
        options.manifest = Some(saved.to_json()?);
        options.map.clone_from(&self.pairs.map);
        Ok(ask::<LeaseReply>(config, &LeaseRequest::create(new, options))?.lease.name)
    }
}

/// On another node, a lease of that name may be someone else's. One with an owner may be ending.
fn is_as_it_was(config: &Config, name: &Name, saved: &Manifest) -> Result<bool> {
    let LeaseReply { lease, .. } = ask(config, &LeaseRequest::Show { name: name.clone() })?;
    let own = manifest_of_served(config, name)?;
    // The edits of a joined lease have only its own nodes.
    let is_whole = (lease.gpus.len(), lease.nics.len()) == (own.gpus.len(), own.nics.len());
    Ok(lease.owner_pid.is_none()
        && is_whole
        && has_names_of(&own, saved)
        && has_devices_of(&own, saved))
}
