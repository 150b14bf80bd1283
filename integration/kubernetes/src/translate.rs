//! Translates the allocator's and the daemons' plain types into kubelet's protobuf messages.

use std::path::Path;

use service::Edits;

use crate::allocator::{Grant, Offer};
use crate::api::{
    Allocation, CdiDevice, Device, DeviceList, DeviceNode, Mount, NumaNode, Topology,
};
use crate::checkpoint;
use crate::daemons::Delivery;

/// With this variable set, NVIDIA's toolkit adds no real nodes.
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// One message of `ListAndWatch`.
pub(crate) fn device_list(offers: Vec<Offer>) -> DeviceList {
    let device = |offer: Offer| Device {
        id: offer.id,
        health: if offer.is_healthy { "Healthy" } else { "Unhealthy" }.to_owned(),
        topology: offer.numa_node.map(|id| Topology { nodes: vec![NumaNode { id: id.into() }] }),
    };
    DeviceList { devices: offers.into_iter().map(device).collect() }
}

/// The reply to `Allocate` for one container.
pub(crate) fn allocation((grant, delivery): (Grant, Delivery)) -> Allocation {
    let Delivery { cdi_device, edits } = delivery;
    let mut allocation = match cdi_device {
        Some(name) => by_cdi(name, edits),
        None => by_edits(edits),
    };
    checkpoint::mark(&mut allocation, &grant);
    allocation
}

fn by_cdi(name: String, edits: Edits) -> Allocation {
    Allocation {
        cdi_devices: vec![CdiDevice { name }],
        // A runtime with CDI turned off ignores the name, and must not fall back on every GPU.
        env: edits.env.into_iter().filter(|(name, _)| name == VISIBLE_DEVICES).collect(),
        ..Allocation::default()
    }
}

fn by_edits(edits: Edits) -> Allocation {
    let text = |path: &Path| path.display().to_string();
    let node = |it: &service::Node| DeviceNode {
        path: text(&it.path),
        host_path: text(&it.host_path),
        permissions: "rw".to_owned(),
    };
    let mount = |it: &service::Mount| Mount {
        path: text(&it.path),
        host_path: text(&it.host_path),
        read_only: true,
    };
    Allocation {
        nodes: edits.nodes.iter().map(node).collect(),
        mounts: edits.mounts.iter().map(mount).collect(),
        env: edits.env.into_iter().collect(),
        ..Allocation::default()
    }
}

#[test]
fn only_a_live_machine_gives_numa_hints() {
    use service::config::Kind;

    use crate::allocator::fixtures::{machine, resource};

    let mut stock = machine(8, &[0]);
    let last = |stock: &crate::allocator::Stock| {
        device_list(stock.offer(&resource(Kind::GpuNic, 8))).devices.remove(7).topology
    };
    assert_eq!(last(&stock).unwrap().nodes, [NumaNode { id: 1 }]);
    stock.devices.live = false;
    assert_eq!(last(&stock), None);
}
