//! Checks of where devices sit: on which NUMA node, and how far from each other.

use super::{Finding, Severity};
use crate::analysis::survey::{GpuEntry, Path, Survey};
use crate::model::snapshot::Snapshot;
use crate::model::warnings::{self, Warning};

const NUMA_CURE: &str = "update the firmware, give the VM NUMA nodes for its devices, or write each \
                         function's node to its `numa_node`; or set NCCL_TOPO_FILE";

pub(super) fn of_functions(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let finding = |warning: Option<Warning>, code, cure| {
        let Warning { cause, functions } = warning?;
        Finding::new(Severity::Warning, code, cause, cure).about(functions)
    };
    let cure = "turn Intel VMD off for these slots, or set NCCL_TOPO_FILE";
    let long = finding(warnings::long_domain(snapshot), "long-domain", cure);
    let mixed = finding(warnings::mixed_numa(snapshot), "numa-mixed", NUMA_CURE);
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
