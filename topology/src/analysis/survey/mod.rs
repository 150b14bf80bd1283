//! A machine in the terms of a report: its PCI tree, its GPUs and NICs, and the paths between them.

mod paths;
mod pci;

use serde::Serialize;

#[doc(hidden)]
pub use self::Placement as Seat;
pub use self::paths::Path;
pub(crate) use self::paths::{Anchor, Position};
pub use self::pci::{Device, DeviceKind, NumaNode};
use crate::model::catalog::Board;
use crate::model::cpu::Cpu;
use crate::model::gpu::Gpu;
pub use crate::model::gpudirect::GpuDirect;
use crate::model::ids::BusId;
use crate::model::inventory::{Class, Function, Role};
use crate::model::link::Link;
use crate::model::node::Dir;
use crate::model::path;
use crate::model::snapshot::Snapshot;

/// The facts that `show`, `check` and `diff` use of a machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Survey {
    /// The product's name, from DMI.
    pub product: Option<String>,
    /// The processor.
    pub cpu: Option<Cpu>,
    /// How a NIC may reach a GPU's memory.
    pub gpudirect: GpuDirect,
    /// The PCI tree, by NUMA node.
    pub nodes: Vec<NumaNode>,
    /// The GPUs, in bus order.
    pub gpus: Vec<GpuEntry>,
    /// The RDMA devices, in bus order.
    pub nics: Vec<Nic>,
    /// Whether NCCL needs `NCCL_IB_MERGE_VFS=0` to place the NICs as they are here.
    pub separate_vfs: bool,
    /// The values that the source lacked and that were assumed, one clause each.
    pub assumed: Vec<String>,
}

/// A PCI device's product, NUMA node and link.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// Vendor and device, as `lspci -n` prints them.
    pub pci_id: String,
    /// The product's name.
    pub product: String,
    /// The NUMA node that NCCL files it under.
    pub numa_node: Option<u32>,
    /// The best link that it and its port agree on.
    pub link: Option<Link>,
    /// The link that it has now, if that is worse.
    pub degraded_link: Option<Link>,
}

/// A GPU, and its row of the matrix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuEntry {
    /// The GPU's name in reports, such as `GPU0`.
    pub name: String,
    /// The facts about the GPU that only its driver has.
    #[serde(flatten)]
    pub gpu: Gpu,
    /// The GPU's product, NUMA node and link.
    #[serde(flatten)]
    pub seat: Placement,
    /// The CPUs near it.
    pub cpus: Option<String>,
    /// The path to each of [`Survey::gpus`].
    pub to_gpus: Vec<Path>,
    /// The path to each of [`Survey::nics`].
    pub to_nics: Vec<Path>,
    /// What the GPU hangs from.
    #[serde(skip)]
    pub upstream: Upstream,
}

/// What a device hangs from. Devices that have the same are close.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Upstream {
    /// The root complex, such as `pci0000:40`.
    pub root: Option<String>,
    /// One switch that stands for all that the device reaches without a CPU. For a NIC with a
    /// data-direct function, it is that function's.
    pub switch: Option<BusId>,
}

impl Upstream {
    fn of(dir: &str, position: &Position) -> Self {
        let root = dir.split('/').find(|name| name.starts_with("pci") && name.contains(':'));
        Self { root: root.map(str::to_owned), switch: position.fabric }
    }
}

impl GpuEntry {
    /// Whether NVIDIA made it, so that NCCL can use it.
    pub fn is_nvidia(&self) -> bool {
        self.seat.pci_id.starts_with("10de:")
    }

    /// Whether AMD made it, so that RCCL can use it.
    pub fn is_amd(&self) -> bool {
        self.seat.pci_id.starts_with("1002:")
    }

    /// Whether a NIC can reach its memory.
    pub fn has_gpudirect(&self) -> bool {
        self.gpu.gpudirect != Some(false)
    }

    /// The NICs with a port up that have its best path, and that path.
    pub fn nearest<'a>(&self, nics: &'a [Nic]) -> Option<(Path, Vec<&'a Nic>)> {
        let usable = || self.to_nics.iter().zip(nics).filter(|(_, nic)| nic.is_up());
        let best = *usable().map(|(path, _)| path).min()?;
        Some((best, usable().filter(|(path, _)| **path == best).map(|(_, nic)| nic).collect()))
    }
}

/// An RDMA device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Nic {
    /// The NIC's ibdev.
    pub name: String,
    /// The NIC's PCI function. Soft-RoCE has none.
    pub bus_id: Option<BusId>,
    /// The NIC's product, NUMA node and link, if it is on PCI.
    #[serde(flatten)]
    pub seat: Option<Placement>,
    /// The function through which the NIC reaches a GPU's memory, if that is not its own. The
    /// NIC's paths are then this function's.
    pub data_direct: Option<BusId>,
    /// Whether the NIC is Amazon's EFA, which NCCL drives through a plugin.
    pub efa: bool,
    /// The NIC's node in `/dev/infiniband`.
    pub uverbs: Option<String>,
    /// The NIC's node GUID.
    pub guid: Option<String>,
    /// The firmware's version.
    pub firmware: Option<String>,
    /// The NIC's ports.
    pub ports: Vec<Port>,
    /// What the NIC hangs from.
    #[serde(skip)]
    pub upstream: Upstream,
}

impl Nic {
    /// Whether any of the NIC's ports is up.
    pub fn is_up(&self) -> bool {
        self.ports.iter().any(Port::is_up)
    }
}

/// A NIC's port.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// The port's number, from 1.
    pub number: u32,
    /// `ACTIVE`, `DOWN`, `INIT` or `ARMED`.
    pub state: String,
    /// `InfiniBand`, `Ethernet` or `EFA`.
    pub link_layer: String,
    /// The port's rate in Gb/s.
    pub gbps: f64,
}

impl Port {
    /// Whether NCCL will use it.
    pub fn is_up(&self) -> bool {
        self.state == "ACTIVE"
    }
}

impl Survey {
    /// Surveys a snapshot. With `all_pci` the tree holds every function, not only the GPUs, NICs
    /// and NVSwitches.
    pub fn of(snapshot: &Snapshot, all_pci: bool) -> Self {
        let Snapshot { sys, facts, inventory } = snapshot;
        // Beside numbered GPUs, one without a minor is a console or an integrated one.
        let any_numbered = facts.gpus.iter().any(|gpu| gpu.minor.is_some());
        let gpus: Vec<&Gpu> =
            facts.gpus.iter().filter(|gpu| gpu.minor.is_some() == any_numbered).collect();
        let mut ibdevs: Vec<_> = inventory.of(Class::Ibdev).collect();
        ibdevs.sort_by_key(|&(name, dir)| {
            (inventory.function_of(dir).map(|function| function.0), name)
        });

        let positions = Position::of_all(snapshot, &gpus, &ibdevs);
        let (of_gpus, of_nics) = positions.split_at(gpus.len());
        let entry = |(&gpu, from): (&&Gpu, &Position)| {
            let function = &inventory.functions[&gpu.bus_id];
            let is_geforce = function.id.gpu().is_some_and(|part| part.board == Board::GeForce);
            let seat = snapshot.seat(gpu.bus_id, function);
            GpuEntry {
                name: gpu.name(),
                gpu: Gpu { gpudirect: gpu.gpudirect.or(Some(!is_geforce)), ..gpu.clone() },
                seat: Placement { product: gpu.model.clone().unwrap_or(seat.product), ..seat },
                cpus: sys.text(&path::join(&function.path, "local_cpulist")).map(str::to_owned),
                to_gpus: (gpus.iter().zip(of_gpus))
                    .map(|(peer, to)| {
                        Path::by_gpu_links(gpu, peer).unwrap_or_else(|| from.path_to(to))
                    })
                    .collect(),
                to_nics: of_nics.iter().map(|to| from.path_to(to)).collect(),
                upstream: Upstream::of(&function.path, from),
            }
        };
        let gpus: Vec<GpuEntry> = gpus.iter().zip(of_gpus).map(entry).collect();
        let nic = |(&(name, dir), position)| snapshot.nic(name, dir, position);
        let nics: Vec<Nic> = ibdevs.iter().zip(of_nics).map(nic).collect();
        Self {
            product: sys.text("devices/virtual/dmi/id/product_name").map(str::to_owned),
            cpu: facts.cpu.clone(),
            gpudirect: GpuDirect::of(sys),
            nodes: pci::tree(snapshot, &gpus, &nics, all_pci),
            separate_vfs: snapshot.has_separate_vfs(),
            assumed: facts.assumed.clone(),
            gpus,
            nics,
        }
    }
}

impl Snapshot {
    /// EFA's plugin gives NCCL each device's own address, as `NCCL_IB_MERGE_VFS=0` does.
    pub(crate) fn has_separate_vfs(&self) -> bool {
        self.facts.separate_vfs
            || self.inventory.functions.values().any(|function| function.id.is_efa())
    }

    /// The data-direct function of the ibdev in a directory.
    pub(crate) fn data_direct_of(&self, ibdev: &str) -> Option<BusId> {
        self.facts.data_direct.get(&self.inventory.function_of(ibdev)?.0).copied()
    }

    /// The best link that a function and the port above it agree on.
    pub(crate) fn link_of(&self, id: BusId) -> Option<Link> {
        let dir = &self.inventory.functions.get(&id)?.path;
        let own = Link::read(self.sys.dir(dir)?, "max")?;
        let port = self.sys.dir(path::parent(dir)).and_then(|port| Link::read(port, "max"));
        Some(port.map_or(own, |port| own.meet(port)))
    }

    /// NCCL goes by the top switch's.
    pub(crate) fn numa_node_of(&self, id: BusId) -> Option<u32> {
        let (_, top) = self.inventory.climb(id).pop()?;
        self.sys.text(&path::join(&top.path, "numa_node"))?.trim().parse().ok()
    }

    pub(crate) fn seat(&self, id: BusId, function: &Function) -> Placement {
        let link = self.link_of(id);
        let current = self.sys.dir(&function.path).and_then(|dir| Link::read(dir, "current"));
        let degraded_link = link.zip(current).and_then(|(link, mut current)| {
            // An idle GPU slows its link, but keeps its width.
            if function.role == Role::Gpu {
                current.generation = link.generation;
            }
            (current.meet(link) != link).then_some(current)
        });
        Placement {
            pci_id: function.id.to_string(),
            product: function.id.name(function.class),
            numa_node: self.numa_node_of(id),
            link,
            degraded_link,
        }
    }

    fn nic(&self, name: &str, at: &str, position: &Position) -> Nic {
        let function = self.inventory.function_of(at);
        let efa = function.is_some_and(|(_, function)| function.id.is_efa());
        let text = |file| self.sys.text(&path::join(at, file)).map(str::to_owned);
        let port = |(number, dir): (&String, Option<&Dir>)| {
            let text = |file| dir.and_then(|dir| dir.text(file)).unwrap_or_default();
            Some(Port {
                number: number.parse().ok()?,
                state: text("state").rsplit(' ').next().unwrap_or_default().to_owned(),
                link_layer: if efa { "EFA" } else { text("link_layer") }.to_owned(),
                gbps: text("rate")
                    .split(' ')
                    .next()
                    .and_then(|rate| rate.parse().ok())
                    .unwrap_or(0.0),
            })
        };
        let ports = self.sys.dir(&path::join(at, "ports"));
        let ports = ports
            .into_iter()
            .flat_map(|ports| ports.0.keys().map(|number| (number, ports.dir(number))));
        let mut nodes = self.inventory.beside(at, Class::Verbs).filter(|node| {
            self.inventory.ibdev_of(&self.sys, node.1).is_ok_and(|it| it.as_deref() == Some(name))
        });
        Nic {
            name: name.to_owned(),
            bus_id: function.map(|function| function.0),
            seat: function.map(|(id, function)| self.seat(id, function)),
            data_direct: self.data_direct_of(at),
            efa,
            uverbs: nodes.next().map(|node| node.0.to_owned()),
            guid: text("node_guid"),
            firmware: text("fw_ver"),
            ports: ports.filter_map(port).collect(),
            upstream: Upstream::of(at, position),
        }
    }
}
