//! Devices as a manifest has them.

use anyhow::{Context, Result};
use capabilities::nvidia::Gpu;
use topology::remap::{GpuRecord, Manifest, NicRecord};
use topology::{Minor, Snapshot};

use crate::lease::{Driver, Lease};

fn spell_uuid(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}

/// `gpus` are the driver's names for the snapshot's GPUs, in the same order.
pub(super) fn gpus(snapshot: &Snapshot, gpus: &[Gpu]) -> Vec<GpuRecord> {
    let record = |(function, gpu): (&topology::Gpu, &Gpu)| GpuRecord {
        minor: Minor(gpu.seen_minor),
        host_minor: Minor(gpu.minor),
        pci_id: snapshot.pci_id(function.bus_id).unwrap_or_default(),
        bus_id: function.bus_id,
        gpu_id: gpu.id,
        device_instance: gpu.seen_instance,
        subdevice_instance: gpu.subdevice,
        uuid: spell_uuid(gpu.uuid),
    };
    snapshot.gpus().iter().zip(gpus).map(record).collect()
}

/// As the snapshot shows them, which for a host's is under the host's names.
pub(super) fn nics(snapshot: &Snapshot) -> Result<Vec<NicRecord>> {
    let record = |device: topology::VerbsDevice| {
        let lacks = |what| format!("sysfs gives no {what} for {}", device.name);
        Ok(NicRecord {
            number: device.number.with_context(|| lacks("device numbers"))?,
            ibdev: device.ibdev.clone().with_context(|| lacks("ibdev"))?,
            guid: device.guid,
            pci_id: device.bus_id.and_then(|id| snapshot.pci_id(id)),
            host_node: device.name.clone(),
            node: device.name,
        })
    };
    snapshot.verbs_devices().into_iter().map(record).collect()
}

/// `view` is the snapshot that the lease's job sees.
pub(crate) fn manifest_of(lease: &Lease, view: &Snapshot) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    manifest.capabilities = lease.policy.granted.iter().map(|one| one.to_string()).collect();
    if let Some(own) = &lease.gpus {
        manifest.driver = Some(own.driver.to_string());
        manifest.gpus = gpus(view, own.filter.gpus());
        let former = |gpu: &GpuRecord| Some((gpu.minor, view.former_id(gpu.bus_id)?));
        manifest.former_bus_ids = manifest.gpus.iter().filter_map(former).collect();
    }
    manifest.nics = nics(view)?;
    for device in lease.devices.iter().filter(|device| device.driver == Driver::Verbs) {
        let nic =
            manifest.nics.iter_mut().find(|nic| device.path == format!("infiniband/{}", nic.node));
        let host = std::fs::read_link(format!("/sys/dev/char/{}", device.real)).ok();
        if let Some((nic, node)) = nic.zip(host.as_ref().and_then(|dir| dir.file_name())) {
            nic.host_node = node.to_string_lossy().into_owned();
        }
    }
    Ok(manifest)
}
