//! Follows NICs that are renamed while a container holds them.
//!
//! kubelet knows a slot by an id that has the NIC's name. So a NIC stays on offer under the name
//! that it was allocated by, and one that has taken that name waits until the name is free.

use std::collections::BTreeMap;

use service::control::sysfsd::{Details, DevicesReply};

use super::offer::Stock;

impl Stock {
    /// Takes the devices from a reply, under the names that the grants know them by.
    pub(crate) fn set_devices(&mut self, reply: &DevicesReply) {
        let held = BTreeMap::from_iter(self.grants.iter().flat_map(|it| it.nic_identities.clone()));
        let held_as = BTreeMap::from_iter(held.iter().filter_map(|(name, identity)| {
            Some((identity.find_among(reply.nic_identities.values())?.name(), name))
        }));
        self.devices = reply.devices.clone();
        self.mig = reply.mig.clone();
        for (index, nic) in reply.devices.nics.iter().enumerate().rev() {
            if let Some(name) = held_as.get(nic.name.as_str()) {
                self.devices.nics[index].name.clone_from(name);
            } else if held.contains_key(&nic.name) {
                self.devices.nics.remove(index);
                for gpu in self.devices.gpus.iter_mut().filter(|gpu| index < gpu.to_nics.len()) {
                    gpu.to_nics.remove(index);
                }
            }
        }
        self.gpu_details = reply.gpu_details.clone();
        let named = |(name, details): (&String, &Details)| {
            let own = (!held.contains_key(name)).then_some(name);
            Some((held_as.get(name.as_str()).copied().or(own)?.clone(), details.clone()))
        };
        self.nic_details = reply.nic_details.iter().filter_map(named).collect();
        self.nic_identities = reply.nic_identities.clone();
        self.nic_identities.extend(held);
    }
}
