//! Chooses the slots that a container should get: those that are nearest each other.

use std::cmp::Reverse;

use super::offer::Stock;
use super::slot::Slot;

/// On sysfsd's scale of distances: within a NUMA node, and across two.
const NODE: u32 = 400;
const SYS: u32 = 500;
/// A second share of a NIC adds nothing, so it is the last choice.
const SAME_NIC: u32 = 1_000_000;

/// A scheduler's question: which `size` of the `available` slots, among them all `required` ones?
#[derive(Debug)]
pub(crate) struct Demand<'a> {
    pub(crate) available: &'a [Slot],
    pub(crate) required: &'a [Slot],
    pub(crate) size: usize,
    /// The slots that the container may already have of another resource.
    pub(crate) companions: &'a [Slot],
}

/// The slots that are nearest each other and their companions. Of equals, the NICs with the fewest
/// holders, and then the GPUs that leave the closest groups for later pods.
pub(crate) fn prefer(stock: &Stock, demand: &Demand<'_>) -> Vec<Slot> {
    let mut free: Vec<&Slot> =
        demand.available.iter().filter(|slot| !demand.required.contains(slot)).collect();
    free.sort();
    free.dedup();
    let mut firsts = free.clone();
    firsts.dedup_by_key(|slot| (&slot.gpu, &slot.nics));

    let score = |chosen: &Vec<&Slot>| {
        let spread = |(index, slot): (usize, &&Slot)| {
            total(stock, slot, chosen[..index].iter().copied().chain(demand.companions))
        };
        let to_free = |slot: &&Slot| total(stock, slot, free.iter().copied());
        (
            chosen.iter().enumerate().map(spread).sum::<u64>(),
            chosen.iter().map(|slot| holders(stock, slot)).sum::<usize>(),
            Reverse(chosen.iter().filter(|slot| slot.gpu.is_some()).map(to_free).sum::<u64>()),
        )
    };
    let sets = firsts.into_iter().map(|first| grow(stock, demand, &free, first));
    let best = sets.min_by_key(score).unwrap_or_else(|| demand.required.iter().collect());
    best.into_iter().cloned().collect()
}

/// The required slots, `first`, and then whichever is nearest to all so far.
fn grow<'a>(stock: &Stock, demand: &Demand<'a>, free: &[&'a Slot], first: &Slot) -> Vec<&'a Slot> {
    let mut chosen: Vec<&Slot> = demand.required.iter().collect();
    let rank = |&slot: &&'a Slot| {
        let cost = total(stock, slot, demand.required.iter().chain(demand.companions));
        (slot != first, cost, holders(stock, slot), slot)
    };
    let mut left: Vec<_> = free.iter().map(rank).collect();
    while chosen.len() < demand.size
        && let Some(index) = (0..left.len()).min_by_key(|&index| left[index])
    {
        let (.., next) = left.swap_remove(index);
        left.iter_mut().for_each(|(_, cost, _, slot)| *cost += total(stock, slot, [next]));
        chosen.push(next);
    }
    chosen
}

fn holders(stock: &Stock, slot: &Slot) -> usize {
    let held = stock.grants.iter().flat_map(|grant| &grant.slots);
    held.filter(|held| held.has_nic_of(slot)).count()
}

fn total<'a>(stock: &Stock, slot: &Slot, others: impl IntoIterator<Item = &'a Slot>) -> u64 {
    others.into_iter().map(|other| u64::from(distance(stock, slot, other).unwrap_or(SYS))).sum()
}

fn distance(stock: &Stock, a: &Slot, b: &Slot) -> Option<u32> {
    match (stock.gpu(a), stock.gpu(b)) {
        (Some((_, gpu)), Some((other, _))) => gpu.to_gpus.get(other).copied(),
        (Some((_, gpu)), None) => gpu.to_nics.get(stock.nic(b)?.0).copied(),
        (None, Some(_)) => distance(stock, b, a),
        (None, None) if a.has_nic_of(b) => Some(SAME_NIC),
        (None, None) => (stock.nic(a)?.1.numa_node == stock.nic(b)?.1.numa_node).then_some(NODE),
    }
}

#[cfg(test)]
mod tests {
    use service::config::Kind;

    use super::*;
    use crate::allocator::fixtures::{hold, machine, resource};

    /// A digit stands for a GPU, and anything else for a NIC.
    fn choose(stock: &Stock, [available, required, companions]: [&str; 3], size: usize) -> String {
        let id =
            |it: &str| format!("{}-{it}", if it.parse::<u8>().is_ok() { "gpu" } else { "nic" });
        let [available, required, companions] = &[available, required, companions]
            .map(|words| Slot::parse_all(words.split_whitespace().map(id)).unwrap());
        let mut chosen = prefer(stock, &Demand { available, required, size, companions });
        chosen.sort();
        chosen.iter().map(|slot| slot.to_string().split_off(4)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn gpus_are_close_and_leave_the_best_groups_whole() {
        let stock = machine(8, &[0, 3]);
        assert_eq!(choose(&stock, ["1 2 4 6 7", "", ""], 2), "6 7");
        assert_eq!(choose(&stock, ["0 1 2 4 5 6 7", "", ""], 4), "4 5 6 7");
        assert_eq!(choose(&stock, ["0 1 2 4 5 6 7", "", ""], 1), "2");
        assert_eq!(choose(&stock, ["0 1 2 3 4 5", "", ""], 2), "4 5");
        assert_eq!(choose(&stock, ["0 1 2 4 6 7", "4", ""], 2), "4 6");
        assert_eq!(choose(&stock, ["0 2 4 7", "", "b"], 1), "7");
    }

    #[test]
    fn nics_are_distinct_near_their_gpu_and_least_used() {
        let mut stock = machine(8, &[0, 2, 3]);
        assert_eq!(choose(&stock, ["a b c", "", ""], 2), "b c");
        assert_eq!(choose(&stock, ["a b c", "", "6"], 1), "c");
        assert_eq!(choose(&stock, ["a#0 a#1 b#0 b#1", "", ""], 2), "a#0 b#0");
        hold(&mut stock, &resource(Kind::Nic, 2), "nic-a#0");
        assert_eq!(choose(&stock, ["a#1 b#0 b#1", "", ""], 1), "b#0");
    }

    #[test]
    fn a_wish_that_cannot_be_met_gets_what_there_is() {
        let stock = machine(2, &[]);
        assert_eq!(choose(&stock, ["0 0 9", "", ""], 5), "0 9");
        assert_eq!(choose(&stock, ["1", "1", ""], 2), "1");
        assert_eq!(choose(&stock, ["0 1", "", ""], 0), "");
    }
}
