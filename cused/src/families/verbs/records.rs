//! NICs as a manifest has them.

use anyhow::{Context, Result};
use topology::Snapshot;
use topology::remap::NicRecord;

use crate::lease::Lease;

/// A snapshot's NICs, under the names that the snapshot gives them.
pub(crate) fn nic_records(snapshot: &Snapshot) -> Result<Vec<NicRecord>> {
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

/// A lease's NICs under the job's names, which `view` has, and with the host's nodes.
pub(super) fn of_lease(lease: &Lease, view: &Snapshot) -> Result<Vec<NicRecord>> {
    let mut nics = nic_records(view)?;
    for nic in &mut nics {
        let path = format!("infiniband/{}", nic.node);
        let Some(device) = lease.devices.iter().find(|device| device.path == path) else {
            continue;
        };
        let host = std::fs::read_link(format!("/sys/dev/char/{}", device.real)).ok();
        if let Some(node) = host.as_ref().and_then(|dir| dir.file_name()) {
            nic.host_node = node.to_string_lossy().into_owned();
        }
    }
    Ok(nics)
}
