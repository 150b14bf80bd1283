//! Groups of GPUs and their nearest NICs, for a scheduler that can only match equal values.

use std::collections::BTreeMap;

use service::config::Resource;

use super::offer::Stock;

/// Each device's group, which goes by the bus id of its first GPU.
#[derive(Debug, Default)]
pub(crate) struct Groups<'a> {
    pub(crate) of_gpus: BTreeMap<&'a str, &'a str>,
    pub(crate) of_nics: BTreeMap<&'a str, &'a str>,
}

impl Stock {
    /// A GPU that is far from its nearest NICs joins the smallest of their groups. To merge those
    /// would lose the better pairs. A NIC that is no GPU's nearest is in no group.
    pub(crate) fn groups(&self, resource: &Resource) -> Groups<'_> {
        let mut groups = Groups::default();
        for (gpu, nics) in self.nearest_nics(resource) {
            let size = |group: &&str| groups.of_gpus.values().filter(|it| *it == group).count();
            let taken = nics.iter().filter_map(|nic| groups.of_nics.get(&*nic.name).copied());
            let group = taken.min_by_key(size).unwrap_or(&gpu.name);
            groups.of_gpus.insert(&gpu.name, group);
            nics.iter().for_each(|nic| _ = groups.of_nics.entry(&nic.name).or_insert(group));
        }
        groups
    }
}

#[test]
fn every_gpu_has_one_of_its_nearest_nics_in_its_group() {
    use super::fixtures::{machine, resource};

    let groups = |gpus, nics: &[u32]| {
        let stock = machine(gpus, nics);
        let Groups { of_gpus, of_nics } = stock.groups(&resource(service::config::Kind::Nic, 1));
        let nics = of_nics.iter().map(|(nic, group)| format!(" {nic}{group}"));
        String::from_iter(of_gpus.values().copied()) + &String::from_iter(nics)
    };
    assert_eq!(groups(4, &[0, 0, 1, 1]), "0022 a0 b0 c2 d2");
    assert_eq!(groups(8, &[0, 1]), "00220202 a0 b2");
    assert_eq!(groups(2, &[0, 1]), "00 a0");
    assert_eq!(groups(2, &[1, 1]), "00 a0 b0");
}
