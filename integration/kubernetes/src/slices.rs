//! The node's devices as Dynamic Resource Allocation publishes them: their names and attributes.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1::{Device, DeviceAttribute};
use service::config::{Dra, Kind, Resource};
use service::control::sysfsd::Details;
use service::kubelet::DRA_DRIVER;

use crate::allocator::{Groups, Offer, Slot, Stock};

/// The API server's limits: a name is a DNS label.
const MAX_NAME: usize = 63;
const MAX_VALUE: usize = 64;

/// To the allocator, the driver is one resource of three kinds: GPUs, MIG instances and NICs.
pub(crate) fn resources(settings: &Dra) -> [Resource; 3] {
    let [gpus, mut instances, mut nics] =
        [Kind::Gpu, Kind::Gpu, Kind::Nic].map(|kind| Resource::new(DRA_DRIVER, kind));
    instances.mig = Some("any".to_owned());
    (nics.shares, nics.nics) = (settings.shares, settings.nics.clone());
    [gpus, instances, nics]
}

/// Each slot by its device's name, healthy or not.
pub(crate) fn offers(stock: &Stock, settings: &Dra) -> BTreeMap<String, Offer> {
    let all = resources(settings).into_iter().flat_map(|resource| stock.offer(&resource));
    all.map(|offer| (name(&offer.slot), offer)).collect()
}

/// Where two slots' names could be the same once they are DNS labels, each gets a checksum.
fn name(slot: &Slot) -> String {
    let text = slot.to_string();
    let label = text.to_ascii_lowercase().replace('#', "--");
    let label = label.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    if label.len() <= MAX_NAME && slot.nics.iter().flat_map(|nic| nic.split('_')).all(is_word) {
        return label;
    }
    format!("{label:.*}-{:08x}", MAX_NAME - 9, crc32fast::hash(text.as_bytes()))
}

/// The devices that a claim may have now.
pub(crate) fn devices(stock: &Stock, settings: &Dra) -> Vec<Device> {
    let [.., nics] = resources(settings);
    let groups = stock.groups(&nics);
    let device = |(name, offer): (String, Offer)| {
        let attributes = Some(attributes(stock, &groups, &offer)?);
        offer.is_healthy.then(|| Device { name, attributes, ..Device::default() })
    };
    offers(stock, settings).into_iter().filter_map(device).collect()
}

/// Gives `None` for a device that is out of sight, as a NIC in a pod's network namespace is.
fn attributes(
    stock: &Stock,
    groups: &Groups<'_>,
    Offer { slot, numa_node, .. }: &Offer,
) -> Option<BTreeMap<String, DeviceAttribute>> {
    let unknown = &Details::default();
    let (details, group, own) = if let Some((_, gpu)) = stock.gpu(slot) {
        let details = stock.gpu_details.get(&gpu.name).unwrap_or(unknown);
        let mut instances = stock.mig.get(&gpu.name).into_iter().flatten();
        let own = match instances.find(|it| slot.gpu.as_ref() == Some(&it.uuid)) {
            Some(it) => vec![
                ("type", Some("mig")),
                ("uuid", Some(&*it.uuid)),
                ("profile", Some(&*it.profile)),
                ("parentUUID", details.uuid.as_deref()),
            ],
            None => vec![("type", Some("gpu")), ("uuid", details.uuid.as_deref())],
        };
        (details, groups.of_gpus.get(&*gpu.name), own)
    } else {
        let nic = &*stock.nic(slot)?.1.name;
        let details = stock.nic_details.get(nic).unwrap_or(unknown);
        let link_layer = ("linkLayer", details.link_layer.as_deref());
        (
            details,
            groups.of_nics.get(nic),
            vec![("type", Some("nic")), ("ibdev", Some(nic)), link_layer],
        )
    };
    let common = [
        ("productName", details.product.as_deref()),
        ("pcieGroup", group.copied()),
        ("pcieSwitch", details.pcie_switch.as_deref()),
        ("resource.kubernetes.io/pciBusID", details.bus_id.as_deref()),
        ("resource.kubernetes.io/pcieRoot", details.pcie_root.as_deref()),
    ];
    let text = |text: &str| {
        let fits = text.char_indices().take_while(|(at, it)| at + it.len_utf8() <= MAX_VALUE);
        DeviceAttribute { string: Some(fits.map(|it| it.1).collect()), ..Default::default() }
    };
    let number = |id: u32| DeviceAttribute { int: Some(id.into()), ..Default::default() };
    let all = own.into_iter().chain(common).map(|(key, value)| (key, value.map(text)));
    let all = all.chain([("numaNode", numa_node.map(number))]);
    Some(all.filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
}

#[test]
fn names_are_distinct_dns_labels() {
    let name = |slot: &str| name(&slot.parse().unwrap());
    let usual = ["gpu-0000:43:00.0", "gpu-MIG-1a-2b", "nic-mlx5_0", "nic-mlx5_0#3"].map(name);
    assert_eq!(usual, ["gpu-0000-43-00-0", "gpu-mig-1a-2b", "nic-mlx5-0", "nic-mlx5-0--3"]);
    let long = "x".repeat(63);
    let nics = ["a_1", "a-1", "A_1", "a.1", "a#1", "a__1", "a_", "é", &long, &format!("{long}#1")];
    let names = std::collections::BTreeSet::from(nics.map(|nic| name(&format!("nic-{nic}"))));
    assert_eq!(names.len(), nics.len());
    assert!(names.iter().all(|it| it.len() <= MAX_NAME && it.is_ascii() && !it.ends_with('-')));
}
