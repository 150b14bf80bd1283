//! The source's devices, for a scheduler.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use service::control::sysfsd::{Details, Devices, DevicesReply, Gpu, Nic};
use topology::survey::{GpuEntry, Path, Placement, Survey, Upstream};
use topology::{BusId, Selection};

const NVIDIA_GPUS: &str = "/proc/driver/nvidia/gpus";
const NVIDIA_CAPABILITIES: &str = "/proc/driver/nvidia/capabilities";

fn distance(path: &Path) -> u32 {
    match *path {
        Path::Itself => 0,
        Path::NvLink(links) => 100 - links.clamp(1, 99),
        Path::Pix => 100,
        Path::Pxb => 200,
        Path::Phb => 300,
        Path::Node => 400,
        _ => 500,
    }
}

fn is_driven(gpu: BusId) -> bool {
    std::path::Path::new(NVIDIA_GPUS).join(gpu.to_string()).exists()
}

fn any_gpu_is_split() -> bool {
    let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    entries(NVIDIA_CAPABILITIES.into()).any(|gpu| entries(gpu.path().join("mig")).next().is_some())
}

/// A function that has fallen off its bus reads as all ones.
fn answers(gpu: BusId) -> bool {
    fs::read(format!("/sys/bus/pci/devices/{gpu}/config"))
        .is_ok_and(|config| !config.starts_with(&[0xff, 0xff]))
}

fn details(bus_id: Option<BusId>, seat: Option<&Placement>, upstream: &Upstream) -> Details {
    let mut details = Details::default();
    details.bus_id = bus_id.map(|id| id.to_string());
    details.pcie_root.clone_from(&upstream.root);
    details.pcie_switch = upstream.switch.map(|id| id.to_string());
    details.product = seat.map(|seat| seat.product.clone());
    details
}

pub(super) fn survey(source: &std::path::Path) -> Result<DevicesReply> {
    // NVML is slow to start, and only it names the instances.
    let probed = if source == std::path::Path::new("/sys") && any_gpu_is_split() {
        crate::nvml::gpus()
    } else {
        Vec::new()
    };
    let machine = topology::load_probed(source, &Selection::default(), &probed)?;
    let (live, survey) = (machine.live.is_some(), Survey::of(&machine.snapshot, false));
    let is_offered =
        |gpu: &GpuEntry| if live { is_driven(gpu.gpu.bus_id) } else { gpu.is_nvidia() };
    let offered: Vec<bool> = survey.gpus.iter().map(is_offered).collect();
    let gpus = survey.gpus.iter().zip(&offered).filter(|gpu| *gpu.1).map(|(gpu, _)| Gpu {
        name: gpu.gpu.bus_id.to_string(),
        numa_node: gpu.seat.numa_node,
        healthy: !live || answers(gpu.gpu.bus_id),
        to_gpus: gpu
            .to_gpus
            .iter()
            .zip(&offered)
            .filter(|to| *to.1)
            .map(|to| distance(to.0))
            .collect(),
        to_nics: gpu.to_nics.iter().map(distance).collect(),
    });
    let nics = survey.nics.iter().map(|nic| Nic {
        name: nic.name.clone(),
        numa_node: nic.seat.as_ref().and_then(|seat| seat.numa_node),
        healthy: nic.is_up() && nic.uverbs.is_some(),
    });
    let mut reply = DevicesReply::default();
    reply.devices = Devices { live, gpus: gpus.collect(), nics: nics.collect() };
    for gpu in machine.snapshot.gpus() {
        reply.mig.extend(gpu.mig.clone().map(|instances| (gpu.bus_id.to_string(), instances)));
    }
    for entry in survey.gpus.iter().filter(|gpu| is_offered(gpu)) {
        let mut details = details(Some(entry.gpu.bus_id), Some(&entry.seat), &entry.upstream);
        details.uuid.clone_from(&entry.gpu.uuid);
        reply.gpu_details.insert(entry.gpu.bus_id.to_string(), details);
    }
    for nic in &survey.nics {
        let mut details = details(nic.bus_id, nic.seat.as_ref(), &nic.upstream);
        details.link_layer = nic.ports.first().map(|port| port.link_layer.clone());
        reply.nic_details.insert(nic.name.clone(), details);
    }
    for identity in machine.snapshot.nic_identities().into_iter().filter(|_| live) {
        if survey.nics.iter().any(|nic| nic.name == identity.name() && nic.uverbs.is_some()) {
            reply.nic_identities.insert(identity.name().to_owned(), identity);
        }
    }
    Ok(reply)
}

#[test]
fn a_preset_offers_each_gpu_with_a_nic_on_its_switch() {
    let reply = survey("hgx-h100".as_ref()).unwrap();
    let Devices { live, gpus, nics } = reply.devices;
    assert_eq!((live, gpus.len()), (false, 8));
    for (index, gpu) in gpus.iter().enumerate() {
        assert_eq!((gpu.to_gpus[index], gpu.to_gpus[(index + 1) % 8]), (0, 82));
        let (distance, nic) = gpu.to_nics.iter().zip(&nics).min_by_key(|to| to.0).unwrap();
        assert!(*distance <= 200 && nic.healthy && gpu.healthy);
        assert_eq!(nic.numa_node, gpu.numa_node);
        let own = &reply.gpu_details[&gpu.name];
        for (distance, nic) in gpu.to_nics.iter().zip(&nics) {
            let other = &reply.nic_details[&nic.name];
            assert_eq!(own.pcie_switch == other.pcie_switch, *distance <= 200);
            assert_eq!(own.pcie_root == other.pcie_root, *distance <= 300);
        }
    }
}
