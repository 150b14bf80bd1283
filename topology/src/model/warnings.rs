//! Faults that a view serves faithfully, and that will mislead NCCL. Loading a source warns of
//! them, and `check` adds their cures.

use crate::model::ids::BusId;
use crate::model::path;
use crate::model::snapshot::Snapshot;

/// One fault, and the PCI functions that have it.
pub(crate) struct Warning {
    pub(crate) cause: String,
    pub(crate) functions: Vec<BusId>,
}

/// The cause of each warning that applies.
pub(crate) fn all(snapshot: &Snapshot) -> Vec<String> {
    let warnings = [long_domain(snapshot), mixed_numa(snapshot)];
    warnings.into_iter().flatten().map(|warning| warning.cause).collect()
}

/// Functions whose PCI domain does not fit NCCL's four digits, as under Intel VMD.
pub(crate) fn long_domain(snapshot: &Snapshot) -> Option<Warning> {
    let ids = snapshot.inventory.functions.keys().copied();
    let functions: Vec<BusId> = ids.filter(|id| id.domain > 0xffff).collect();
    let id = functions.first()?;
    let cause =
        format!("{id} has a domain of more than four digits; NCCL will not climb to its switches");
    Some(Warning { cause, functions })
}

/// GPUs without a NUMA node, beside others that have one.
pub(crate) fn mixed_numa(snapshot: &Snapshot) -> Option<Warning> {
    let has_node = |id: &BusId| {
        let file = path::join(&snapshot.inventory.functions[id].path, "numa_node");
        snapshot.sys.text(&file).is_some_and(|node| node.parse::<u32>().is_ok())
    };
    let (placed, functions): (Vec<BusId>, Vec<BusId>) =
        snapshot.gpus().iter().map(|gpu| gpu.bus_id).partition(has_node);
    let (with, without) = placed.first().zip(functions.first())?;
    let cause = format!(
        "GPU {with} has a NUMA node and GPU {without} has none; NCCL will take them to be on \
         different CPUs"
    );
    Some(Warning { cause, functions })
}
