//! A machine: what its sysfs shows, and what sysfs cannot show.

pub(crate) mod file;

use serde::{Deserialize, Serialize};

use crate::closure;
use crate::error::Result;
use crate::ids::{BusId, DeviceNumber, Minor};
use crate::inventory::{Class, Inventory, Role};
use crate::node::{Dir, Node};
use crate::path;
use crate::selection::Selection;

/// What is known of a GPU beyond its PCI function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Gpu {
    /// Its PCI function.
    pub bus_id: BusId,
    /// Absent for a GPU that NVIDIA's driver does not own, beside others that it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minor: Option<Minor>,
    /// As nvidia-smi prints it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The product's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
}

/// A NIC's `/dev/infiniband/uverbsN`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerbsDevice {
    /// The node's name.
    pub name: String,
    /// What its `dev` file says.
    pub number: Option<DeviceNumber>,
    dir: String,
}

/// A machine, or the part of one that some devices need.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Without the farms, which follow from it.
    pub(crate) sys: Dir,
    gpus: Vec<Gpu>,
    inventory: Inventory,
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.sys == other.sys && self.gpus == other.gpus
    }
}

impl Snapshot {
    /// The tree decides which GPUs there are; `known` only says more about them.
    pub(crate) fn new(sys: Dir, known: &[Gpu]) -> Result<Self> {
        let inventory = Inventory::take(&sys)?;
        let functions =
            inventory.functions.iter().filter(|(_, function)| function.role == Role::Gpu);
        let gpus = functions.map(|(&bus_id, _)| {
            let known = known.iter().find(|gpu| gpu.bus_id == bus_id).cloned();
            known.unwrap_or(Gpu { bus_id, minor: None, uuid: None, model: None })
        });
        Ok(Self { sys, gpus: gpus.collect(), inventory })
    }

    /// Narrows this to the closure of the selected devices. Naming none keeps everything.
    pub fn select(self, selection: &Selection) -> Result<Self> {
        if selection.names_none() {
            return Ok(self);
        }
        let grant = selection.resolve(&self.sys, &self.inventory, &self.gpus)?;
        Self::new(closure::take(&self.sys, &self.inventory, &grant)?, &self.gpus)
    }

    /// The GPUs, in bus order.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The names of the ibdevs.
    pub fn ibdevs(&self) -> impl Iterator<Item = &str> {
        self.inventory.of(Class::Ibdev).map(|ibdev| ibdev.0)
    }

    /// The NICs' uverbs nodes.
    pub fn verbs_devices(&self) -> Vec<VerbsDevice> {
        let device = |(name, dir): (&str, &str)| VerbsDevice {
            name: name.to_owned(),
            number: self.number_of(dir),
            dir: dir.to_owned(),
        };
        self.inventory.of(Class::Verbs).map(device).collect()
    }

    /// The numbers of `/dev/infiniband/rdma_cm`, if the machine has it.
    pub fn rdma_cm(&self) -> Option<DeviceNumber> {
        self.number_of(closure::RDMA_CM)
    }

    fn number_of(&self, device: &str) -> Option<DeviceNumber> {
        self.sys.text(&path::join(device, "dev")).and_then(DeviceNumber::parse)
    }

    /// Gives a device the numbers of the node that stands in for it: libibverbs opens a node only
    /// if they agree.
    pub fn renumber(&mut self, device: &VerbsDevice, number: DeviceNumber) {
        for (name, node) in &mut self.sys.make(&device.dir).0 {
            let Node::File(file) = node else { continue };
            let text = match name.as_str() {
                "dev" => format!("{number}\n"),
                "uevent" => {
                    let lines = file.text().unwrap_or_default().lines();
                    let others = lines
                        .filter(|line| !line.starts_with("MAJOR=") && !line.starts_with("MINOR="));
                    others.fold(
                        format!("MAJOR={}\nMINOR={}\n", number.major, number.minor),
                        |text, line| text + line + "\n",
                    )
                }
                _ => continue,
            };
            file.value = Ok(text.into_bytes());
        }
    }

    /// What is served faithfully, but will mislead NCCL.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(id) = self.inventory.functions.keys().find(|id| id.domain > 0xffff) {
            warnings.push(format!(
                "{id} has a domain of more than four digits; NCCL will not climb to its switches"
            ));
        }
        let is_placed = |gpu: &&Gpu| {
            let node = self
                .sys
                .text(&path::join(&self.inventory.functions[&gpu.bus_id].path, "numa_node"));
            node.is_some_and(|node| node.parse::<u32>().is_ok())
        };
        if let (Some(placed), Some(unplaced)) =
            (self.gpus.iter().find(is_placed), self.gpus.iter().find(|gpu| !is_placed(gpu)))
        {
            warnings.push(format!(
                "GPU {} has a NUMA node and GPU {} has none; NCCL will take them to be on different CPUs",
                placed.bus_id, unplaced.bus_id
            ));
        }
        warnings
    }
}
