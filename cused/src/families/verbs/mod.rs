//! RDMA NICs: `/dev/infiniband/uverbsN`. An allowed verb runs in its caller, from sealed memory.

mod gin;
mod markers;
mod netlink;
mod opener;
mod passed_through;
mod proxy;
mod records;
mod seals;
mod smaps;

use std::path::Path;

use anyhow::{Context, Result, bail};
use capabilities::Driver;

use self::opener::Nic;
pub(crate) use self::opener::{COMMAND as OPENER_COMMAND, serve as serve_as_opener};
pub(crate) use self::proxy::VerbsProxy;
pub(crate) use self::records::nic_records;
use super::diagnosis::{Diagnosis, Host};
use super::family::{Catalog, Family, Proxy};
use super::granting::{Granting, NewDevice};
use super::tables::TableOptions;
use crate::lease::IoctlSet;
use crate::transport::{Opening, path_in_proc};

pub(crate) struct Verbs;

fn ioctls() -> impl Iterator<Item = IoctlSet> {
    Driver::Verbs.ioctls().iter().copied().map(IoctlSet::exactly)
}

impl Family for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn grant(&self, granting: &mut Granting<'_>) -> Result<Option<Box<dyn Proxy>>> {
        granting.lease.container.trapped.extend(ioctls());
        let (nics, policy) = (granting.machine.snapshot.verbs_devices(), granting.lease.policy);
        let has_node = |name: &&str| nics.iter().any(|nic| nic.ibdev.as_deref() == Some(name));
        if nics.len() != granting.machine.snapshot.ibdevs().count() {
            let name = granting.machine.snapshot.ibdevs().find(|name| !has_node(name));
            let cure = match Path::new("/sys/class/infiniband_verbs").exists() {
                true => "it is being added or removed, or its driver has no verbs for programs",
                false => "run `modprobe ib_uverbs`",
            };
            bail!("the RDMA device {} has no uverbs node; {cure}", name.unwrap_or_default());
        }
        if nics.is_empty() {
            return Ok(None);
        }
        if !policy.allow_unsealed {
            seals::require_support().context("cannot lease a NIC")?;
        }
        gin::steer_nccl(granting, &nics);
        add_nics(granting, nics)?;
        passed_through::add_nodes(granting)?;
        Ok(Some(Box::new(VerbsProxy::new(policy)?)))
    }

    fn ioctls_of_every_driver(&self, _: &TableOptions) -> Result<Vec<IoctlSet>> {
        Ok(ioctls().collect())
    }

    fn open_file_prefixes(&self) -> &'static [&'static str] {
        &["/dev/infiniband/", "anon_inode:[infinibandevent]"]
    }

    fn catalog(&self) -> Option<Catalog> {
        let dir = "/sys/class/infiniband".into();
        Some(Catalog { class: "nic", dir, aliases: |_| Vec::new(), list_in: |new| &mut new.nics })
    }

    fn diagnose(&self, host: &Host<'_>, report: &mut Diagnosis) {
        let names = Vec::from_iter(host.snapshot.verbs_devices().into_iter().map(|nic| nic.name));
        if names.is_empty() {
            return report.say("absent", "RDMA NICs");
        }
        let lack = seals::require_support().err().map(|error| error.to_string());
        let what = format!("sealed verbs, for {}", names.join(", "));
        report.want(&what, lack.is_none(), &lack.unwrap_or_default());
    }
}

/// Also has the snapshot show the names and numbers of the container's nodes.
fn add_nics(granting: &mut Granting<'_>, nics: Vec<topology::VerbsDevice>) -> Result<()> {
    let names = granting.options.names;
    let saved = |nic: &topology::VerbsDevice| names.of_nic(nic.ibdev.as_deref()?);
    let name_of = |nic: &topology::VerbsDevice| saved(nic).map_or(&nic.name, |it| &it.node).clone();
    let path_of = |nic: &topology::VerbsDevice| format!("infiniband/{}", name_of(nic));
    let identities = granting.machine.snapshot.nic_identities();
    let identify = |nic: &topology::VerbsDevice| {
        let identity = identities.iter().find(|it| Some(it.name()) == nic.ibdev.as_deref());
        let identity = identity.with_context(|| format!("{} names no ibdev", nic.name))?.clone();
        Ok(Nic { path: path_in_proc(&path_of(nic)), identity })
    };
    let (openers, helper) = opener::start(&nics.iter().map(identify).collect::<Result<Vec<_>>>()?)?;
    granting.helpers.push(helper);

    let mut renamed = Vec::new();
    for (nic, opener) in nics.into_iter().zip(openers) {
        let real = nic.number;
        let device = granting.add_device(NewDevice {
            path: path_of(&nic),
            real: real
                .with_context(|| format!("sysfs gives no device numbers for {}", nic.name))?,
            opening: Opening::Helper(Box::new(opener)),
            is_forwarded: false,
            is_mount_point: false,
        })?;
        let number = saved(&nic).map_or(device.node, |saved| saved.number);
        granting.machine.snapshot.renumber(&nic, number);
        let name = name_of(&nic);
        renamed.push((nic, name));
    }
    Ok(granting.machine.snapshot.rename(&renamed)?)
}
