//! Works out the slots that each resource offers, given the devices and what is held.

use std::collections::{BTreeMap, BTreeSet};

use service::config::{Kind, Resource};
use service::control::sysfsd::{Details, Devices, Gpu, Nic};
use topology::{MigInstance, NicIdentity};

use super::grant::Grant;
use super::slot::Slot;

/// A slot as a scheduler sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) slot: Slot,
    /// kubelet's id for it.
    pub(crate) id: String,
    /// Whether its devices work, and no other slot's holder has one of them.
    pub(crate) is_healthy: bool,
    pub(crate) numa_node: Option<u32>,
}

/// The node, as the daemons last described it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stock {
    pub(crate) devices: Devices,
    /// The NIC that each name in a slot stands for, where sysfsd tells.
    pub(crate) nic_identities: BTreeMap<String, NicIdentity>,
    /// The instances of each GPU that MIG has split. Such a GPU is not on offer as a whole.
    pub(crate) mig: BTreeMap<String, Vec<MigInstance>>,
    /// By bus id, and by the names in slots. An earlier sysfsd tells none.
    pub(crate) gpu_details: BTreeMap<String, Details>,
    pub(crate) nic_details: BTreeMap<String, Details>,
    pub(crate) grants: Vec<Grant>,
    /// Whether the daemons answered when last asked.
    pub(crate) is_current: bool,
}

impl Stock {
    /// A slot's GPU and its place among the distances, if it has one that is still there.
    pub(crate) fn gpu(&self, slot: &Slot) -> Option<(usize, &Gpu)> {
        let name = slot.gpu.as_ref()?;
        self.devices.gpus.iter().enumerate().find(|(_, gpu)| match self.mig.get(&gpu.name) {
            Some(instances) => instances.iter().any(|instance| instance.uuid == *name),
            None => gpu.name == *name,
        })
    }

    fn whole_gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.devices.gpus.iter().filter(|gpu| !self.mig.contains_key(&gpu.name))
    }

    /// The bus ids of the whole GPUs, or for a resource of MIG instances the UUIDs of those.
    fn gpu_names(&self, resource: &Resource) -> Vec<String> {
        let Some(profile) = &resource.mig else {
            return self.whole_gpus().map(|gpu| gpu.name.clone()).collect();
        };
        let fits = |it: &&MigInstance| profile == "any" || it.profile.eq_ignore_ascii_case(profile);
        self.mig.values().flatten().filter(fits).map(|it| it.uuid.clone()).collect()
    }

    /// Those of a slot's NICs that are still there, each with its place among the distances.
    fn nics(&self, slot: &Slot) -> impl Iterator<Item = (usize, &Nic)> {
        self.devices.nics.iter().enumerate().filter(|(_, nic)| slot.nics.contains(&nic.name))
    }

    /// The first of them, which stands for all.
    pub(crate) fn nic(&self, slot: &Slot) -> Option<(usize, &Nic)> {
        self.nics(slot).next()
    }

    fn held(&self, resource: &Resource) -> BTreeSet<Slot> {
        let own = self.grants.iter().filter(|grant| grant.resource == resource.name);
        own.flat_map(|grant| grant.slots.iter().cloned()).collect()
    }

    /// A resource's slots. One that is held stays, or kubelet would count its pod against another.
    pub(crate) fn slots(&self, resource: &Resource) -> BTreeSet<Slot> {
        let mut slots = self.held(resource);
        match resource.kind {
            Kind::Gpu => {
                let gpus = self.gpu_names(resource).into_iter().map(Some);
                slots.extend(gpus.map(|gpu| Slot { gpu, ..Slot::default() }));
            }
            Kind::Nic => {
                for (_, nic) in self.nics_of(resource) {
                    slots.extend((0..resource.shares).map(|share| Slot {
                        gpu: None,
                        nics: vec![nic.name.clone()],
                        share: resource.is_shared().then_some(share),
                    }));
                }
            }
            Kind::GpuNic => self.pair(resource, &mut slots),
        }
        slots
    }

    fn nics_of(&self, resource: &Resource) -> impl Iterator<Item = (usize, &Nic)> {
        self.devices.nics.iter().enumerate().filter(|(_, nic)| {
            Slot::can_name(&nic.name)
                && (resource.nics.is_empty() || resource.nics.contains(&nic.name))
        })
    }

    /// Each GPU with the nearest of a resource's NICs. The GPUs that are nearest theirs come first.
    pub(super) fn nearest_nics(&self, resource: &Resource) -> Vec<(&Gpu, Vec<&Nic>)> {
        let distance = |gpu: &Gpu, nic: usize| gpu.to_nics.get(nic).copied();
        let least = |gpu: &Gpu| self.nics_of(resource).filter_map(|nic| distance(gpu, nic.0)).min();
        let nearest = |gpu| {
            let least = least(gpu);
            let nics = self.nics_of(resource).filter(|nic| distance(gpu, nic.0) == least);
            (gpu, nics.map(|nic| nic.1).collect())
        };
        let mut all = Vec::from_iter(self.devices.gpus.iter().map(nearest));
        all.sort_by_cached_key(|(gpu, _)| least(gpu));
        all
    }

    /// Gives each GPU the least used of its nearest NICs, if enough of them have a share left.
    fn pair(&self, resource: &Resource, slots: &mut BTreeSet<Slot>) {
        for (gpu, mut nics) in self.nearest_nics(resource) {
            let is_paired = slots.iter().any(|slot| slot.gpu.as_ref() == Some(&gpu.name));
            if is_paired || self.mig.contains_key(&gpu.name) {
                continue;
            }
            let uses = |nic: &Nic| slots.iter().filter(|it| it.nics.contains(&nic.name)).count();
            nics.retain(|nic| uses(nic) < resource.shares as usize);
            nics.sort_by_key(|nic| (!nic.healthy, uses(nic)));
            if let Some(chosen) = nics.get(..resource.nics_per_gpu as usize) {
                let mut nics = Vec::from_iter(chosen.iter().map(|nic| nic.name.clone()));
                nics.sort();
                slots.insert(Slot { gpu: Some(gpu.name.clone()), nics, share: None });
            }
        }
    }

    /// A grant that has one of the slot's devices in another slot or resource. Among the holders
    /// of one slot Kubernetes decides: an init container passes its devices on.
    pub(crate) fn conflict(&self, resource: &Resource, slot: &Slot) -> Option<&Grant> {
        self.grants.iter().find(|grant| {
            let may_share = grant.is_shared && resource.is_shared();
            grant.slots.iter().any(|held| {
                let is_same = grant.resource == resource.name && held == slot;
                !is_same && (held.has_gpu_of(slot) || held.has_nic_of(slot) && !may_share)
            })
        })
    }

    fn is_healthy(&self, resource: &Resource, slot: &Slot, is_held: bool) -> bool {
        let gpu = slot.gpu.is_none() || self.gpu(slot).is_some_and(|gpu| gpu.1.healthy);
        // A NIC that has moved into its pod's network namespace is out of sight, not broken.
        let nic = self.nics(slot).all(|nic| nic.1.healthy);
        let is_closed = self.grants.iter().any(|it| it.is_closed && it.slots.contains(slot));
        gpu && nic
            && !is_closed
            && (is_held || self.is_current && self.conflict(resource, slot).is_none())
    }

    /// A pair has its GPU's node alone: kubelet would take a pair on two nodes to be at home on either.
    fn numa_node(&self, slot: &Slot) -> Option<u32> {
        let node =
            self.gpu(slot).map_or_else(|| self.nic(slot)?.1.numa_node, |gpu| gpu.1.numa_node);
        // A preset's nodes are not this machine's.
        node.filter(|_| self.devices.live)
    }

    /// All of a resource's slots, in order.
    pub(crate) fn offer(&self, resource: &Resource) -> Vec<Offer> {
        let held = self.held(resource);
        let offer = |slot: Slot| Offer {
            is_healthy: self.is_healthy(resource, &slot, held.contains(&slot)),
            numa_node: self.numa_node(&slot),
            id: self.id(resource, &slot),
            slot,
        };
        self.slots(resource).into_iter().map(offer).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::fixtures::{hold, machine, resource};

    /// The ids without their prefixes, and `!` before those that are unhealthy.
    fn offer(stock: &Stock, resource: &Resource) -> String {
        let word = |it: Offer| format!("{}{}", if it.is_healthy { "" } else { "!" }, it.slot);
        let words: Vec<_> = stock.offer(resource).into_iter().map(word).collect();
        words.join(" ").replace("gpu-", "").replace("nic-", "")
    }

    #[test]
    fn a_gpu_is_paired_with_a_nearest_nic_or_not_at_all() {
        let (alone, shared) = (resource(Kind::GpuNic, 1), resource(Kind::GpuNic, 4));
        assert_eq!(offer(&machine(4, &[1, 1, 0, 0]), &alone), "0+c 1+d 2+a 3+b");
        assert_eq!(offer(&machine(4, &[1, 1, 0, 0]), &shared), "0+c 1+d 2+a 3+b");
        assert_eq!(offer(&machine(4, &[0, 1, 3]), &alone), "0+a 2+b");
        assert_eq!(offer(&machine(4, &[1]), &alone), "2+a");
        assert_eq!(offer(&machine(4, &[1]), &shared), "0+a 1+a 2+a 3+a");
        assert_eq!(offer(&machine(4, &[]), &shared), "");
        let mut named = alone;
        named.nics = vec!["b".into()];
        assert_eq!(offer(&machine(2, &[0, 3]), &named), "0+b");
    }

    #[test]
    fn a_gpu_can_have_several_nics_and_then_needs_them_all() {
        let mut double = resource(Kind::GpuNic, 1);
        double.nics_per_gpu = 2;
        let mut stock = machine(4, &[0, 0, 0, 0, 1, 1, 1]);
        assert_eq!(offer(&stock, &double), "0+a+b 1+c+d 2+e+f");
        hold(&mut stock, &resource(Kind::Nic, 1), "nic-d");
        stock.devices.nics[4].healthy = false;
        assert_eq!(offer(&stock, &double), "0+a+b !1+c+d 2+f+g");
        hold(&mut stock, &double, "gpu-2+nic-f+nic-g");
        stock.devices.nics[6].healthy = false;
        assert_eq!(offer(&stock, &double), "0+a+b !1+c+d !2+f+g");
    }

    #[test]
    fn what_one_resource_holds_is_unhealthy_in_the_others_unless_both_share() {
        let [gpu, nic, pair] = [Kind::Gpu, Kind::Nic, Kind::GpuNic].map(|kind| resource(kind, 1));
        let (shared, shared_pair) = (resource(Kind::Nic, 2), resource(Kind::GpuNic, 2));
        let offers = |holder, id| {
            let mut stock = machine(2, &[0, 0]);
            hold(&mut stock, holder, id);
            [&gpu, &nic, &pair, &shared].map(|it| offer(&stock, it)).join(", ")
        };
        assert_eq!(offers(&gpu, "gpu-0"), "0 1, a b, !0+a 1+b, a#0 a#1 b#0 b#1");
        assert_eq!(offers(&nic, "nic-b"), "0 1, a b, 0+a !1+b, a#0 a#1 !b#0 !b#1");
        assert_eq!(offers(&pair, "gpu-0+nic-a"), "!0 1, !a b, 0+a 1+b, !a#0 !a#1 b#0 b#1");
        assert_eq!(offers(&shared, "nic-a#1"), "0 1, !a b, !0+a 1+b, a#0 a#1 b#0 b#1");
        assert_eq!(offers(&shared_pair, "gpu-0+nic-a"), "!0 1, !a b, !0+a 1+b, a#0 a#1 b#0 b#1");
    }

    #[test]
    fn a_held_slot_outlasts_its_nic_and_the_daemons_but_not_its_gpu() {
        let pair = resource(Kind::GpuNic, 1);
        let mut stock = machine(2, &[0]);
        hold(&mut stock, &pair, "gpu-0+nic-moved");
        assert_eq!(offer(&stock, &pair), "0+moved 1+a");
        stock.is_current = false;
        assert_eq!(offer(&stock, &pair), "0+moved !1+a");
        stock.grants[0].is_closed = true;
        assert_eq!(offer(&stock, &pair), "!0+moved !1+a");
        (stock.grants[0].is_closed, stock.devices.gpus[0].healthy) = (false, false);
        assert_eq!(offer(&stock, &pair), "!0+moved !1+a");
    }

    #[test]
    fn a_split_gpu_is_offered_only_as_its_instances() {
        let mut stock = machine(2, &[0, 0]);
        let instance = |(uuid, profile): (&str, &str)| {
            let mut it = MigInstance::default();
            (it.uuid, it.profile) = (uuid.into(), profile.into());
            it
        };
        let instances = [("MIG-a", "3g.40gb"), ("MIG-b", "1g.10gb"), ("MIG-c", "1g.10gb")];
        stock.mig.insert("1".into(), instances.map(instance).into());
        let [whole, pair] = [Kind::Gpu, Kind::GpuNic].map(|kind| resource(kind, 1));
        let [small, any] = ["1g.10gb", "any"].map(|profile| {
            let mut it = Resource::new(profile, Kind::Gpu);
            it.mig = Some(profile.into());
            it
        });
        hold(&mut stock, &small, "gpu-MIG-b");
        let offers = |stock: &Stock| [&whole, &pair, &small, &any].map(|it| offer(stock, it));
        assert_eq!(offers(&stock), ["0", "0+a", "MIG-b MIG-c", "MIG-a !MIG-b MIG-c"]);
        stock.devices.gpus[1].healthy = false;
        assert_eq!(offers(&stock)[2], "!MIG-b !MIG-c");
    }

    #[test]
    fn a_pair_is_on_its_gpus_numa_node_if_the_machine_is_live() {
        let mut stock = machine(8, &[0]);
        let last = |stock: &Stock| stock.offer(&resource(Kind::GpuNic, 8)).remove(7).numa_node;
        assert_eq!(last(&stock), Some(1));
        stock.devices.live = false;
        assert_eq!(last(&stock), None);
    }
}
