//! The ids by which kubelet knows slots.
//!
//! Multus gives a pod's ids to its CNI plugins, which take them for PCI addresses. So a slot that
//! has one NIC to itself goes by that NIC's address, and any other by its text.

use anyhow::Result;
use service::config::Resource;

use super::offer::Stock;
use super::slot::Slot;

impl Stock {
    fn address(&self, resource: &Resource, slot: &Slot) -> Option<&String> {
        let [nic] = &slot.nics[..] else { return None };
        let address = self.nic_details.get(nic)?.bus_id.as_ref()?;
        // One function can have several ibdevs.
        let ibdevs = self.nic_details.values().filter(|it| it.bus_id.as_ref() == Some(address));
        (!resource.is_shared() && ibdevs.count() == 1).then_some(address)
    }

    fn held_ids(&self, resource: &Resource) -> impl Iterator<Item = (&Slot, &String)> {
        let own = self.grants.iter().filter(|grant| grant.resource == resource.name);
        own.flat_map(|grant| grant.slots.iter().zip(&grant.ids))
    }

    /// The id under which a slot is held, if it is.
    pub(crate) fn held_id(&self, resource: &Resource, slot: &Slot) -> Option<&String> {
        self.held_ids(resource).find(|held| held.0 == slot).map(|held| held.1)
    }

    /// A slot that is held keeps its id, or kubelet would take the new one for a free device.
    pub(super) fn id(&self, resource: &Resource, slot: &Slot) -> String {
        let id = self.held_id(resource, slot).or_else(|| self.address(resource, slot));
        id.map_or_else(|| slot.to_string(), String::clone)
    }

    /// The slots that these ids stand for. kubelet may not have heard that one has changed.
    pub(crate) fn find(&self, resource: &Resource, ids: &[String]) -> Result<Vec<Slot>> {
        let slots = self.slots(resource);
        let addresses = slots.iter().filter_map(|it| Some((it, self.address(resource, it)?)));
        let known = Vec::from_iter(self.held_ids(resource).chain(addresses));
        let find = |id: &String| match known.iter().find(|known| known.1 == id) {
            Some((slot, _)) => Ok((*slot).clone()),
            None => id.parse(),
        };
        ids.iter().map(find).collect()
    }
}
