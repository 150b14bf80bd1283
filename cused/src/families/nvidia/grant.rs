//! What a lease gets of NVIDIA's driver.

use anyhow::{Result, ensure};
use capabilities::Capability;
use capabilities::nvidia::{self, Abi, Filter, Node as Kind};
use service::control::ErrorCode;
use topology::DeviceNumber;

use super::driver::{self, Module};
use super::proxy::NvidiaProxy;
use super::{caps, imex, mig};
use crate::families::family::Proxy;
use crate::families::granting::{Granting, NewDevice};
use crate::families::tables::TableOptions;
use crate::lease::{Access, IoctlSet, ListedGpu, Node};
use crate::sys::nodes::major_of;
use crate::transport::Opening;

pub(super) fn grant(granting: &mut Granting<'_>) -> Result<Option<Box<dyn Proxy>>> {
    if granting.lease.policy.isolation.is_strict() {
        granting.machine.hide_peermem();
    }
    let (container, tables) = (&mut granting.lease.container, granting.options.tables);
    // NVIDIA's toolkit then adds no real node, whatever the image asks for.
    container.env.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned());
    // The host's value counts the host's GPUs, while CUDA in a lease counts the lease's from 0.
    container.not_inherited.push("CUDA_VISIBLE_DEVICES".to_owned());
    let snapshot = &granting.machine.snapshot;
    if snapshot.gpus().is_empty() && !granting.options.nvidia_without_gpu {
        let cause = "an IMEX channel is for a GPU's memory; add a GPU to the lease";
        ensure!(granting.options.imex_channel.is_none(), ErrorCode::BadRequest.error(cause));
        container.trapped.extend(ioctls_without_gpu(tables));
        return Ok(None);
    }

    let Module { version, .. } = Module::loaded()?;
    let (choice, warning) = tables.choose_with_warning(&version)?;
    warning.inspect(|warning| tracing::warn!("{warning}"));
    let abi = choice.abi()?;
    container.trapped.extend(abi.trapped().into_iter().map(IoctlSet::from));
    let (mut gpus, mut files) = driver::open_gpus(&abi, &driver::minors(snapshot)?)?;
    for (gpu, function) in gpus.iter_mut().zip(snapshot.gpus()) {
        if let Some(saved) = granting.options.names.of_gpu(function.bus_id) {
            (gpu.seen_minor, gpu.seen_instance) = (saved.minor.0, saved.device_instance);
        }
        let seen_minor = (gpu.seen_minor != gpu.minor).then_some(gpu.seen_minor);
        container.gpus.push(ListedGpu { bus_id: function.bus_id.to_string(), seen_minor });
    }

    imex::grant(granting, &abi)?;
    let instances = mig::grant(granting, &abi, &gpus, &mut files)?;
    let kinds = add_nodes(granting, &gpus)?;
    let filter =
        Filter::new(abi, granting.lease.policy.granted, gpus).with_mig_instances(instances);
    Ok(Some(Box::new(NvidiaProxy::new(filter, granting.lease.policy, version, kinds, files))))
}

/// Gives each device's index, with its kind.
fn add_nodes(granting: &mut Granting<'_>, gpus: &[nvidia::Gpu]) -> Result<Vec<(usize, Kind)>> {
    // As root, NVIDIA's libraries remove a node that looks wrong to them, unless it is a mount point.
    let is_mount_point = true;
    let mut devices = vec![("nvidiactl".to_owned(), driver::CONTROL, Kind::Control)];
    devices.extend(gpus.iter().map(|gpu| {
        (format!("nvidia{}", gpu.seen_minor), driver::gpu_number(gpu.minor), Kind::Gpu)
    }));
    let mut others = Vec::new();
    if granting.lease.policy.granted.has(Capability::FabricImexMgmt) {
        others.extend(caps::node(caps::IMEX_MANAGEMENT));
    }
    if let Some(major) = major_of("nvidia-uvm") {
        devices.push(("nvidia-uvm".to_owned(), DeviceNumber { major, minor: 0 }, Kind::Uvm));
        // The preload also learns the real major from this node.
        let (path, number) = ("nvidia-uvm-tools".to_owned(), DeviceNumber { major, minor: 1 });
        others.push(Node { path, number, access: Access::Denied, is_mount_point });
    } else {
        tracing::warn!("nvidia-uvm is not loaded, and CUDA needs it; run `modprobe nvidia-uvm`");
    }

    let mut kinds = Vec::new();
    for (path, real, kind) in devices {
        let opening = Opening::Worker;
        let new = NewDevice { path, real, opening, is_forwarded: true, is_mount_point };
        kinds.push((granting.add_device(new)?.index, kind));
    }
    granting.lease.container.nodes.extend(others);
    Ok(kinds)
}

/// The ioctls of the loaded driver or, if no table is for that, of every built-in one. A lease with
/// no GPU must not be refused over a table.
fn ioctls_without_gpu(tables: &TableOptions) -> Vec<IoctlSet> {
    match Module::loaded().and_then(|module| tables.choose(&module.version)?.abi()) {
        Ok(abi) => driver::ioctls_of([abi]),
        Err(_) => {
            let built_in = nvidia::built_in_branches().into_iter().flat_map(nvidia::built_in);
            driver::ioctls_of(built_in.flat_map(Abi::new))
        }
    }
}
