//! Where devices sit: on which NUMA node, and how far from each other.

use super::{Finding, Severity};
use crate::gpu::Gpu;
use crate::path;
use crate::snapshot::Snapshot;
use crate::survey::{GpuEntry, Path, Survey};

const NUMA_CURE: &str = "update the firmware, give the VM NUMA nodes for its devices, or write each \
                         function's node to its `numa_node`; or set NCCL_TOPO_FILE";

pub(super) fn of_functions(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let long: Vec<_> =
        snapshot.inventory.functions.keys().filter(|id| id.domain > 0xffff).collect();
    let long = long.first().and_then(|id| {
        let cause = format!(
            "{id} has a domain of more than four digits; NCCL will not climb to its switches"
        );
        let cure = "turn Intel VMD off for these slots, or set NCCL_TOPO_FILE";
        Finding::new(Severity::Warning, "long-domain", cause, cure).about(&long)
    });

    let is_placed = |gpu: &&Gpu| {
        let dir = &snapshot.inventory.functions[&gpu.bus_id].path;
        snapshot
            .sys
            .text(&path::join(dir, "numa_node"))
            .is_some_and(|node| node.parse::<u32>().is_ok())
    };
    let (placed, unplaced): (Vec<&Gpu>, Vec<&Gpu>) = snapshot.gpus().iter().partition(is_placed);
    let mixed = placed.first().zip(unplaced.first()).and_then(|(with, without)| {
        let cause = format!(
            "GPU {} has a NUMA node and GPU {} has none; NCCL will take them to be on different \
             CPUs",
            with.bus_id, without.bus_id
        );
        Finding::new(Severity::Warning, "numa-mixed", cause, NUMA_CURE)
            .about(unplaced.iter().map(|gpu| gpu.bus_id))
    });
    [long, mixed].into_iter().flatten()
}

pub(super) fn of_nics(snapshot: &Snapshot, survey: &Survey) -> impl Iterator<Item = Finding> {
    let sockets = survey.nodes.iter().filter(|node| !node.cpus.is_empty()).count();
    let is_unknown = sockets > 1 && survey.gpus.iter().all(|gpu| gpu.seat.numa_node.is_none());
    let cause = format!(
        "the machine has {sockets} NUMA nodes, but no GPU says which it is on, so NCCL merges \
         them into one"
    );
    let unknown = Finding::new(Severity::Warning, "numa-unknown", cause, NUMA_CURE)
        .about(survey.gpus.iter().filter(|_| is_unknown).map(|gpu| &gpu.name));

    // Grace carries GPUDirect over its chip-to-chip link.
    let far = |is_far: fn(&GpuEntry, Path) -> bool| {
        survey.gpus.iter().filter_map(move |gpu| {
            let (path, nics) = gpu.nearest(&survey.nics)?;
            (is_far(gpu, path) && nics[0].bus_id.is_some())
                .then(|| format!("{} ({path} to {})", gpu.name, nics[0].name))
        })
    };
    let other_socket = Finding::new(
        Severity::Warning,
        "nic-on-other-socket",
        "every NIC that is up is on another NUMA node, so this GPU's traffic crosses between the \
         sockets without GPUDirect RDMA, or detours over NVLink to a GPU that has a NIC",
        "grant the NIC beside each GPU, or bring its port up; `sysfsd show` has the matrix",
    );
    let has_switch =
        snapshot.gpus().iter().any(|gpu| snapshot.inventory.climb(gpu.bus_id).len() > 1);
    let behind_cpu = Finding::new(
        Severity::Warning,
        "nic-behind-cpu",
        "no NIC that is up shares a PCIe switch with this GPU, so NCCL sends its traffic through \
         host memory without GPUDirect RDMA, or over NVLink to a GPU that has a NIC",
        if has_switch {
            "grant the NIC on each GPU's switch, or bring its port up; `sysfsd show` has the matrix"
        } else {
            "if a hypervisor hides the switches, set NCCL_TOPO_FILE to the vendor's topology; \
             else try NCCL_NET_GDR_LEVEL=PHB"
        },
    );
    [
        unknown,
        other_socket.about(far(|_, path| path == Path::Sys)),
        behind_cpu.about(far(|gpu, path| {
            matches!(path, Path::Phb | Path::Node) && gpu.gpu.c2c.is_none()
        })),
    ]
    .into_iter()
    .flatten()
}
