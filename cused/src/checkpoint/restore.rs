//! From a manifest and the devices on offer to the devices and names of a new lease.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use capabilities::{Capabilities, Capability};
use clap::Args;
use topology::remap::{self, Device, GpuRecord, Manifest, NicRecord};
use topology::{Machine, Selection};

use super::criu::Images;
use super::cuda::gpu_pairs;
use crate::families::{NamedGpus, TableOptions, nvidia, verbs};
use crate::lease::{SavedNames, first_bus_id};

const HEADING: &str = "Restoring";

#[derive(Args, Clone, Default)]
pub(crate) struct MapOption {
    /// Pair a saved device with a new one: 0=3, uverbs0=mlx5_2. The new one is then on offer too
    #[arg(long, value_name = "OLD=NEW", value_delimiter = ',', value_parser = parse_pair, help_heading = HEADING)]
    pub(crate) map: Vec<(String, String)>,
}

#[derive(Args)]
#[command(mut_arg("map", |map| map.requires("restore")))]
pub(crate) struct RestoreOptions {
    #[command(flatten)]
    pub(crate) pairs: MapOption,
    /// Print the pairs, and the --device-map for cuda-checkpoint, and change nothing
    #[arg(long, requires = "restore", help_heading = HEADING)]
    pub(crate) dry_run: bool,
    /// In place of CMD, have CRIU restore the job that `cused lease save --images` dumped there
    #[arg(long, value_name = "DIR", requires = "restore", conflicts_with_all = ["command", "cuse_only"], help_heading = HEADING)]
    images: Option<PathBuf>,
    /// One more argument for `criu restore`, such as --tcp-established; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, requires = "images", help_heading = HEADING)]
    criu: Vec<String>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) =
        text.split_once('=').ok_or("write a saved device and a new one, such as 0=3")?;
    Ok((old.trim().to_owned(), new.trim().to_owned()))
}

/// What the operator has named for a restore.
pub(crate) struct Offer<'a> {
    pub(crate) gpus: &'a [String],
    pub(crate) nics: &'a [String],
    pub(crate) capabilities: Capabilities,
    pub(crate) tables: &'a TableOptions,
}

/// A restore that nothing stands in the way of.
pub(crate) struct Plan {
    /// The new devices alone.
    pub(crate) machine: Machine,
    pub(crate) gpus: NamedGpus,
    pub(crate) names: SavedNames,
    pub(crate) granted: Capabilities,
    pub(crate) images: Option<Images>,
}

impl Plan {
    pub(crate) fn make(file: &Path, offer: &Offer<'_>, options: &RestoreOptions) -> Result<Self> {
        let manifest = Manifest::load(file)?;
        let make = || {
            let RestoreOptions { pairs, images, criu, .. } = options;
            let open = |dir: &Path| Images::open(dir, &manifest, criu);
            let images = images.as_deref().map(open).transpose()?;
            let mut plan = Self::for_manifest(&manifest, offer, &pairs.map)?;
            // A command that starts afresh learns the new bus ids.
            if let Some(mut images) = images {
                for (old, new) in &plan.names.gpus {
                    plan.machine.snapshot.add_former_id(new.bus_id, first_bus_id(&manifest, old));
                }
                images.gpu_pairs = gpu_pairs(&plan.names.gpus)?;
                plan.images = Some(images);
            }
            anyhow::Ok(plan)
        };
        make().with_context(|| format!("cannot restore {}", file.display()))
    }

    /// The manifest that the new lease will have: the names of `saved`, on the new devices.
    pub(crate) fn manifest(&self, saved: &Manifest) -> Manifest {
        let mut own = saved.clone();
        own.job = None;
        own.former_bus_ids.clear();
        own.gpus.clear();
        for (old, new) in &self.names.gpus {
            let GpuRecord { minor, device_instance, .. } = *old;
            own.gpus.push(GpuRecord { minor, device_instance, ..new.clone() });
            own.former_bus_ids.insert(minor, first_bus_id(saved, old));
        }
        let renamed = |(old, new): &(NicRecord, NicRecord)| NicRecord {
            node: old.node.clone(),
            number: old.number,
            ..new.clone()
        };
        own.nics = self.names.nics.iter().map(renamed).collect();
        own
    }

    pub(crate) fn for_manifest(
        manifest: &Manifest,
        offer: &Offer<'_>,
        map: &[(String, String)],
    ) -> Result<Self> {
        let granted = capabilities(manifest, offer.capabilities)?;
        let map = map.iter().map(|(old, new)| (old.as_str(), new.as_str()));
        let (nic_map, gpu_map): (Vec<_>, Vec<_>) =
            map.partition(|pair| manifest.nics.iter().any(|nic| nic.is_called(pair.0)));
        let split = own_instances(manifest, offer, &gpu_map)?;
        let named = if split.instances().is_empty() { offer.gpus } else { &[] };
        let gpus = on_offer(&manifest.gpus, named, &gpu_map, |gpu| gpu.bus_id.to_string());
        let nics = on_offer(&manifest.nics, offer.nics, &nic_map, |nic| nic.ibdev.clone());
        let selection = Selection::default().gpus(gpus).nics(nics);
        let mut machine = topology::capture(Path::new("/sys"), &selection)
            .context("name the devices to restore on with --gpu and --uverbs")?;

        let (offered_gpus, open) = nvidia::offered_gpus(&machine.snapshot, offer.tables, manifest)?;
        let offered_nics = verbs::nic_records(&machine.snapshot)?;
        let gpus = pairs(&manifest.gpus, &offered_gpus, &gpu_map, named, "--gpu")?;
        ensure!(
            split.instances().is_empty() || gpus.iter().all(|(old, new)| old.minor == new.minor),
            "the minors of the job's GPUs have changed, and with them its MIG instances' nodes; \
             start the job afresh"
        );
        let nics = pairs(&manifest.nics, &offered_nics, &nic_map, offer.nics, "--uverbs")?;

        let is_taken = |gpu: &GpuRecord| gpus.iter().any(|pair| pair.1 == *gpu);
        let open = open
            .into_iter()
            .zip(&offered_gpus)
            .filter(|(_, gpu)| is_taken(gpu))
            .map(|(file, _)| file)
            .collect();
        let taken = Selection::default().gpus(gpus.iter().map(|pair| pair.1.bus_id.to_string()));
        machine.snapshot =
            machine.snapshot.select(&taken.nics(nics.iter().map(|pair| &pair.1.host_node)))?;
        let names = SavedNames { gpus, nics, _open: open };
        Ok(Self { machine, gpus: split, names, granted, images: None })
    }
}

/// The job's MIG instances. Their ids are not translated, so no other can take their place.
fn own_instances(
    manifest: &Manifest,
    offer: &Offer<'_>,
    map: &[(&str, &str)],
) -> Result<NamedGpus> {
    let saved = Vec::from_iter(manifest.mig_instances.iter().map(|it| it.uuid.clone()));
    let offered = NamedGpus::find(offer.gpus, offer.tables)?;
    if saved.is_empty() {
        ensure!(offered.instances().is_empty(), "the job had no MIG instance; offer whole GPUs");
        return Ok(offered);
    }
    let is_offered = offered.instances() == manifest.mig_instances
        && manifest
            .gpus
            .iter()
            .all(|gpu| offered.instances().iter().any(|it| it.bus_id == gpu.bus_id));
    ensure!(
        map.is_empty() && (offer.gpus.is_empty() || is_offered),
        "a job can be restored only on the MIG instances that it had, {}; leave out --gpu and \
         the GPUs in --map",
        saved.join(", ")
    );
    let own = NamedGpus::find(&saved, offer.tables)?;
    ensure!(
        manifest.mig_instances.iter().all(|it| own.instances().contains(it)),
        "the job's MIG instances have other ids by now; start the job afresh"
    );
    Ok(own)
}

/// The names of the devices that the operator offers. With none, the job's own are looked for.
fn on_offer<D>(
    saved: &[D],
    named: &[String],
    map: &[(&str, &str)],
    own: impl Fn(&D) -> String,
) -> Vec<String> {
    let offered: Vec<String> =
        named.iter().cloned().chain(map.iter().map(|pair| pair.1.to_owned())).collect();
    if offered.is_empty() || saved.is_empty() { saved.iter().map(own).collect() } else { offered }
}

fn pairs<D: Device + Clone>(
    saved: &[D],
    offered: &[D],
    map: &[(&str, &str)],
    named: &[String],
    flag: &str,
) -> Result<Vec<(D, D)>> {
    let pairs = remap::pair(saved, offered, map)?;
    // On another node, what is at the old place may be someone else's.
    let stranger = pairs.iter().find(|(old, new)| old.identity() != new.identity());
    if let Some((old, _)) = stranger.filter(|_| named.is_empty() && map.is_empty()) {
        bail!(
            "the job's {} {} is not here; name those to restore on with {flag}",
            D::KIND,
            old.label()
        );
    }
    Ok(pairs.into_iter().map(|(old, new)| (old.clone(), new.clone())).collect())
}

/// The manifest's capabilities, which must be among those that a fresh lease with `named` could have.
fn capabilities(manifest: &Manifest, named: Capabilities) -> Result<Capabilities> {
    let saved = manifest.capabilities.iter().map(|name| name.parse::<Capability>());
    let saved: Capabilities = saved
        .collect::<Result<_, _>>()
        .map_err(|cause| anyhow!("the manifest is damaged or newer: {cause}"))?;
    let (has_gpu, has_nic) = (!manifest.gpus.is_empty(), !manifest.nics.is_empty());
    let mut allowed = if has_nic { named.for_nic() } else { named };
    if has_gpu {
        allowed = allowed.for_gpu(Capabilities::ALL);
    }
    if has_gpu && has_nic {
        allowed = allowed.with(Capability::Rdma);
    }
    ensure!(
        allowed.has(Capability::ImexChannel) || !saved.has(Capability::ImexChannel),
        "the job had an IMEX channel, which a manifest cannot grant; name one with --imex-channel"
    );
    let beyond: Vec<String> = saved
        .iter()
        .filter(|&one| !allowed.has(one) && !one.adds_nothing())
        .map(|one| one.to_string())
        .collect();
    ensure!(
        beyond.is_empty(),
        "the job had {}, which a manifest cannot grant; allow that with --caps {saved}",
        beyond.join(" and ")
    );
    Ok(saved)
}
