//! From the devices and capabilities that were asked for to a lease.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow, ensure};
use capabilities::nvidia::{Filter, Node};
use capabilities::{Capabilities, Capability, Policy};
use topology::{DeviceNumber, Snapshot};

use crate::checkpoint::Names;
use crate::cuse::{Channel, Numbering};
use crate::lease::{Device, Driver, Gpus, Lease, Nic};
use crate::nvidia::{self, Module, TableOptions};
use crate::worker;

pub(crate) const IMAGE_VARIABLE: &str = "NVIDIA_DRIVER_CAPABILITIES";

/// The files that a lease's worker takes over.
#[derive(Default)]
pub(crate) struct Holdings {
    /// Those of the lease's devices, in order.
    pub(crate) channels: Vec<Channel>,
    /// The driver lets a process use a GPU only while that has it open.
    pub(crate) gpus: Vec<OwnedFd>,
}

/// What a lease gets, of what the operator has named and the image asks for.
pub(crate) fn capabilities(
    named: Capabilities,
    image: &str,
    has_gpu: bool,
    has_nic: bool,
) -> Result<Capabilities> {
    let named = if has_nic { named.for_nic() } else { named };
    if has_gpu { gpu_capabilities(named, image, has_nic) } else { Ok(named) }
}

fn gpu_capabilities(named: Capabilities, image: &str, has_nic: bool) -> Result<Capabilities> {
    let asked: Capabilities =
        image.parse().map_err(|cause| anyhow!("{IMAGE_VARIABLE}: {cause}"))?;
    let mut granted = named.for_gpu(asked);
    if has_nic {
        granted = granted.with(Capability::Rdma);
    }
    ensure!(
        Capabilities::ALL.iter().any(|one| granted.has(one)),
        "{IMAGE_VARIABLE} asks for {asked}, none of which --caps allows; change either"
    );
    let refused = asked.iter().filter(|&one| !granted.has(one) && !one.adds_nothing());
    let refused: Capabilities = refused.collect();
    if refused != Capabilities::default() {
        tracing::warn!("{IMAGE_VARIABLE} cannot grant {refused}; name that in --caps");
    }
    Ok(granted)
}

/// Makes a CUSE node for each of the snapshot's devices, under the host's name or that in `names`.
pub(crate) fn grant(
    snapshot: &mut Snapshot,
    policy: Policy,
    tables: &TableOptions,
    names: &Names,
    numbering: Numbering,
) -> Result<(Lease, Holdings)> {
    let lease = Lease {
        policy,
        devices: Vec::new(),
        gpus: None,
        passed_through: Vec::new(),
        shown: Vec::new(),
    };
    let mut grant = Grant { lease, holdings: Holdings::default(), numbering };
    grant.add_nics(snapshot, names)?;
    if !snapshot.gpus().is_empty() {
        grant.add_gpus(snapshot, tables, names)?;
    }
    Ok((grant.lease, grant.holdings))
}

/// Gives a lease that has no GPU `nvidiactl` and `nvidia-uvm` all the same.
pub(crate) fn add_nvidia_driver(
    (lease, holdings): (Lease, Holdings),
    snapshot: &Snapshot,
    tables: &TableOptions,
) -> Result<(Lease, Holdings)> {
    let mut grant = Grant { lease, holdings, numbering: Numbering::Lowest };
    grant.add_gpus(snapshot, tables, &Names::default())?;
    Ok((grant.lease, grant.holdings))
}

struct Grant {
    lease: Lease,
    holdings: Holdings,
    numbering: Numbering,
}

impl Grant {
    /// Gives the numbers of the node that stands in for the device.
    fn add(&mut self, path: String, driver: Driver, real: DeviceNumber) -> Result<DeviceNumber> {
        let (channel, node) = Channel::register(&path, &mut self.numbering)?;
        self.lease.devices.push(Device { path, driver, real, node, nic: None });
        self.holdings.channels.push(channel);
        Ok(node)
    }

    /// Also has the snapshot show the nodes' names and numbers.
    fn add_nics(&mut self, snapshot: &mut Snapshot, names: &Names) -> Result<()> {
        let (nics, policy) = (snapshot.verbs_devices(), self.lease.policy);
        ensure!(
            nics.len() == snapshot.ibdevs().count(),
            "an RDMA device has no uverbs node; run `modprobe ib_uverbs`"
        );
        if !nics.is_empty() && !policy.allow_unsealed {
            worker::require_seals().context("cannot lease a NIC")?;
        }
        let mut renamed = Vec::new();
        for nic in nics {
            let real = nic
                .number
                .with_context(|| format!("sysfs gives no device numbers for {}", nic.name))?;
            let saved = names.of_nic(&nic.name);
            let name = saved.map_or(&nic.name, |saved| &saved.node).clone();
            let node = self.add(format!("infiniband/{name}"), Driver::Verbs, real)?;
            let ibdev =
                nic.ibdev.clone().with_context(|| format!("{} names no ibdev", nic.name))?;
            if let Some(device) = self.lease.devices.last_mut() {
                device.nic = Some(Nic { ibdev, bus_id: nic.bus_id });
            }
            snapshot.renumber(&nic, saved.map_or(node, |saved| saved.number));
            renamed.push((nic, name));
        }
        snapshot.rename(&renamed)?;
        if self.lease.has_nic() && policy.granted.has(Capability::Verbs) {
            let rdma_cm =
                snapshot.rdma_cm().map(|number| ("infiniband/rdma_cm".to_owned(), number));
            self.lease.passed_through.extend(rdma_cm);
        }
        Ok(())
    }

    fn add_gpus(
        &mut self,
        snapshot: &Snapshot,
        tables: &TableOptions,
        names: &Names,
    ) -> Result<()> {
        let Module { version, .. } = Module::loaded()?;
        let (choice, warning) = tables.choose_with_warning(&version)?;
        warning.inspect(|warning| tracing::warn!("{warning}"));
        let abi = choice.abi()?;
        let (mut gpus, files) = nvidia::open_gpus(&abi, &nvidia::minors(snapshot)?)?;
        for gpu in &mut gpus {
            if let Some(saved) = names.of_gpu(gpu.minor) {
                (gpu.seen_minor, gpu.seen_instance) = (saved.minor.0, saved.device_instance);
            }
        }
        self.holdings.gpus = files;

        self.add("nvidiactl".to_owned(), Driver::Nvidia(Node::Control), nvidia::CONTROL)?;
        for gpu in &gpus {
            self.add(
                format!("nvidia{}", gpu.seen_minor),
                Driver::Nvidia(Node::Gpu),
                nvidia::gpu_number(gpu.minor),
            )?;
        }
        if let Some(major) = nvidia::major_of("nvidia-uvm") {
            self.add(
                "nvidia-uvm".to_owned(),
                Driver::Nvidia(Node::Uvm),
                DeviceNumber { major, minor: 0 },
            )?;
            // The preload also learns the real major from it.
            self.lease
                .shown
                .push(("nvidia-uvm-tools".to_owned(), DeviceNumber { major, minor: 1 }));
        } else {
            tracing::warn!(
                "nvidia-uvm is not loaded, and CUDA needs it; run `modprobe nvidia-uvm`"
            );
        }
        let granted = self.lease.policy.granted;
        if granted.has(Capability::FabricImexMgmt) {
            self.lease.passed_through.extend(nvidia::imex_node());
        }
        self.lease.gpus = Some(Gpus {
            driver: version,
            bus_ids: snapshot.gpus().iter().map(|gpu| gpu.bus_id).collect(),
            filter: Filter::new(abi, granted, gpus),
        });
        Ok(())
    }
}
