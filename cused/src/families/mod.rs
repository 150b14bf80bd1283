//! The families of devices. Each is one folder behind [`Family`], and one entry in [`ALL`].

mod diagnosis;
mod family;
mod gdrcopy;
pub(crate) mod granting;
mod helper;
mod named_gpus;
pub(crate) mod nvidia;
mod tables;
pub(crate) mod verbs;

use std::path::Path;

use anyhow::Result;
use topology::remap::{Manifest, MigRecord};
use topology::{Machine, Snapshot};

pub(crate) use self::diagnosis::{Diagnosis, Host};
pub(crate) use self::family::{Catalog, Entry, Family, Fate, Holdings, Needs, Proxy, Rootfs};
pub(crate) use self::granting::GrantOptions;
use self::granting::Granting;
pub(crate) use self::helper::{Helper, HelperOrder};
pub(crate) use self::named_gpus::NamedGpus;
pub(crate) use self::tables::TableOptions;
use crate::lease::{IoctlSet, Lease, ListedGpu};

pub(crate) const ALL: &[&dyn Family] = &[&verbs::Verbs, &nvidia::Nvidia, &gdrcopy::Gdrcopy];

/// Makes a lease of the machine's devices, and has the machine show them as the lease's job must
/// see them.
pub(crate) fn grant(machine: &mut Machine, options: GrantOptions<'_>) -> Result<(Lease, Holdings)> {
    grant_from(ALL, machine, options)
}

pub(crate) fn grant_from(
    families: &[&dyn Family],
    machine: &mut Machine,
    options: GrantOptions<'_>,
) -> Result<(Lease, Holdings)> {
    let (mut granting, mut proxies) = (Granting::new(machine, options), Vec::new());
    for family in families {
        granting.family = family.name();
        proxies.extend(family.grant(&mut granting)?.map(|proxy| (family.name(), proxy)));
    }
    let Granting { lease, channels, openings, helpers, .. } = granting;
    Ok((lease, Holdings { channels, openings, proxies, helpers }))
}

/// `view` is the snapshot that the lease's job sees.
pub(crate) fn manifest_of(lease: &Lease, holdings: &Holdings, view: &Snapshot) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    manifest.capabilities = lease.policy.granted.iter().map(|one| one.to_string()).collect();
    manifest.mig_instances.clone_from(&lease.container.mig_instances);
    for (_, proxy) in &holdings.proxies {
        proxy.record(lease, view, &mut manifest)?;
    }
    Ok(manifest)
}

/// What a runtime's profile must trap, so that it serves every lease and outlasts a driver's upgrade.
pub(crate) fn ioctls_of_every_driver(tables: &TableOptions) -> Result<Vec<IoctlSet>> {
    let each = ALL.iter().map(|family| family.ioctls_of_every_driver(tables));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// Whether a path, or an open file's name in `/proc`, is that of a device of any family.
pub(crate) fn is_device(name: &str) -> bool {
    ALL.iter().flat_map(|family| family.open_file_prefixes()).any(|start| name.starts_with(start))
}

pub(crate) fn catalogs() -> impl Iterator<Item = Catalog> {
    ALL.iter().filter_map(|family| family.catalog())
}

/// Hides the devices of other leases in the container's procfs at `proc`.
pub(crate) fn cover_proc(proc: &Path, gpus: &[ListedGpu], instances: &[MigRecord]) -> Result<()> {
    ALL.iter().try_for_each(|family| family.cover_proc(proc, gpus, instances))
}

/// Whether [`cover_proc`] may have made the mount at `point`.
pub(crate) fn is_covered_in_proc(point: &Path) -> bool {
    ALL.iter().flat_map(|family| family.covered_in_proc()).any(|path| point.starts_with(path))
}
