//! Which NICs go with a step's GPUs, and how each task is to number those GPUs.

use std::collections::BTreeSet;

use service::control::sysfsd::Gpu;

/// The NICs of the GPUs `own`, from among `usable`. All are indexes into the node's lists.
///
/// GPUs that have the same nearest NICs deal those out among them, so that neighbouring steps do
/// not share a NIC while another is idle.
pub(super) fn nearest_nics(
    gpus: &[Gpu],
    own: &BTreeSet<usize>,
    usable: &[usize],
) -> BTreeSet<usize> {
    let nearest = |gpu: usize| {
        let distance = |nic: usize| gpus[gpu].to_nics.get(nic);
        let least = usable.iter().map(|&nic| distance(nic)).min();
        Vec::from_iter(usable.iter().copied().filter(|&nic| Some(distance(nic)) == least))
    };
    let share = |&gpu: &usize| {
        let nics = nearest(gpu);
        let peers = |below: usize| (0..below).filter(|&other| nearest(other) == nics).count();
        let (rank, count, total) = (peers(gpu), peers(gpus.len()), nics.len());
        let first = rank * total / count;
        let end = ((rank + 1) * total / count).max(first + 1).min(total);
        nics[first..end].to_vec()
    };
    own.iter().flat_map(share).collect()
}

/// `CUDA_VISIBLE_DEVICES` for a task that Slurm has bound to some of the step's GPUs. Slurm's value
/// counts the task's GPUs, so it holds only if those are all of them.
pub(super) fn visible_devices(step: &[&str], own: &[&str]) -> Option<String> {
    let own_places = step.iter().enumerate().filter(|(_, name)| own.contains(name));
    // An instance has no index.
    let spell = |(index, name): (usize, &&str)| match name.starts_with("MIG-") {
        true => (*name).to_owned(),
        false => index.to_string(),
    };
    (own != step).then(|| Vec::from_iter(own_places.map(spell)).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each GPU and NIC is given by its switch.
    fn nics(gpus: &[u8], nics: &[u8], own: &[usize], usable: &[usize]) -> Vec<usize> {
        let gpu = |switch: &u8| Gpu {
            name: String::new(),
            numa_node: None,
            healthy: true,
            to_gpus: Vec::new(),
            to_nics: nics.iter().map(|it| if it == switch { 100 } else { 500 }).collect(),
        };
        let gpus = Vec::from_iter(gpus.iter().map(gpu));
        Vec::from_iter(nearest_nics(&gpus, &own.iter().copied().collect(), usable))
    }

    #[test]
    fn a_gpu_gets_the_nic_on_its_switch_or_else_the_next_best() {
        assert_eq!(nics(&[0, 1], &[1, 0], &[0], &[0, 1]), [1]);
        assert_eq!(nics(&[0, 1], &[1, 0], &[0], &[0]), [0]);
        assert_eq!(nics(&[0, 1], &[1, 0], &[0], &[]), [0; 0]);
    }

    #[test]
    fn gpus_on_one_switch_deal_out_its_nics() {
        let all = [0, 1, 2, 3];
        assert_eq!(
            all.map(|gpu| nics(&[0, 0, 1, 1], &[0, 0, 1, 1], &[gpu], &all)),
            all.map(|it| [it])
        );
        assert_eq!(nics(&[0, 0], &[0; 4], &[1], &all), [2, 3]);
        assert_eq!(nics(&[0, 0], &[0; 3], &[0, 1], &[0, 1, 2]), [0, 1, 2]);
        assert_eq!(all.map(|gpu| nics(&[0; 4], &[0, 0], &[gpu], &[0, 1])), [[0], [0], [1], [1]]);
    }

    #[test]
    fn a_bound_task_counts_the_steps_gpus() {
        assert_eq!(visible_devices(&["a", "b"], &["a", "b"]), None);
        assert_eq!(visible_devices(&["a", "b", "c"], &["a", "c"]).unwrap(), "0,2");
        assert_eq!(visible_devices(&["MIG-a", "MIG-b"], &["MIG-b"]).unwrap(), "MIG-b");
    }
}
