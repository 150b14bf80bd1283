//! Small machines for the allocator's tests.

use service::config::{Kind, Resource};
use service::control::sysfsd::{Devices, Gpu, Nic};

use super::{Grant, Stock};

/// GPUs `0`, `1`... two to a switch and four to a socket, and NICs `a`, `b`... on these switches.
pub(crate) fn machine(gpus: u32, nics: &[u32]) -> Stock {
    let between = |a: u32, b: u32| match () {
        () if a == b => 100,
        () if a / 2 == b / 2 => 400,
        () => 500,
    };
    let gpu = |n: u32| Gpu {
        name: n.to_string(),
        numa_node: Some(n / 4),
        healthy: true,
        to_gpus: (0..gpus).map(|m| if m == n { 0 } else { between(n / 2, m / 2) }).collect(),
        to_nics: nics.iter().map(|&switch| between(n / 2, switch)).collect(),
    };
    let nic = |(name, switch): (char, &u32)| Nic {
        name: name.into(),
        numa_node: Some(switch / 2),
        healthy: true,
    };
    let (gpus, nics) = ((0..gpus).map(gpu).collect(), ('a'..).zip(nics).map(nic).collect());
    Stock { devices: Devices { live: true, gpus, nics }, is_current: true, ..Stock::default() }
}

pub(crate) fn resource(kind: Kind, shares: u32) -> Resource {
    let mut resource = Resource::new(&format!("{kind:?}-{shares}"), kind);
    resource.shares = shares;
    resource
}

pub(crate) fn hold(stock: &mut Stock, resource: &Resource, id: &str) {
    let grant = Grant::new("held".parse().unwrap(), &resource.name, vec![id.parse().unwrap()]);
    stock.grants.push(Grant { is_shared: resource.is_shared(), ..grant });
}
