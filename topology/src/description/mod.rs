//! The short description: a machine in a few lines of YAML. See `docs/formats.md`.

mod cpus;
mod nic;
mod pci;

use serde::Deserialize;

use crate::error::{Error, Result, bail};
use crate::ids::parse_hex;
use crate::mend;
use crate::node::Dir;
use crate::snapshot::Snapshot;
use crate::yaml::{self, Format, Version, Within, one_of};

pub(crate) const FORMAT: Format = Format { name: "gpugate-description", version: 1 };

const MAX_SOCKETS: usize = 64;
const MAX_CPUS: u32 = 4096;
const MAX_DEVICES: u32 = 2048;
/// Switches within switches.
const MAX_NESTING: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "version")]
    _version: Version,
    sockets: Vec<Socket>,
}

/// A CPU package, which is also a NUMA node.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Socket {
    cores: Within<1, MAX_CPUS>,
    threads_per_core: Within<1, 8>,
    memory_gib: Within<1, 1_048_576>,
    pci: Vec<Device>,
}

impl Default for Socket {
    fn default() -> Self {
        Self {
            cores: Within(8),
            threads_per_core: Within(1),
            memory_gib: Within(64),
            pci: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
enum Kind {
    Gpu,
    Nic,
    NvSwitch,
    Switch,
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(word: String) -> std::result::Result<Self, String> {
        one_of(
            &word,
            [
                ("gpu", Self::Gpu),
                ("nic", Self::Nic),
                ("nvswitch", Self::NvSwitch),
                ("switch", Self::Switch),
            ],
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
enum LinkLayer {
    InfiniBand,
    Ethernet,
}

impl TryFrom<String> for LinkLayer {
    type Error = String;

    fn try_from(word: String) -> std::result::Result<Self, String> {
        one_of(&word, [("infiniband", Self::InfiniBand), ("ethernet", Self::Ethernet)])
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Device {
    kind: Kind,
    count: Option<Within<1, MAX_DEVICES>>,
    id: Option<PciId>,
    pcie_gen: Option<Within<1, 6>>,
    lanes: Option<Within<1, 32>>,
    model: Option<String>,
    link_layer: Option<LinkLayer>,
    gbps: Option<Within<1, 3200>>,
    #[serde(default)]
    pci: Vec<Device>,
}

/// Vendor and device, as `lspci -n` prints them.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct PciId(u16, u16);

impl TryFrom<String> for PciId {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let half = |digits: &str| u16::try_from(parse_hex(digits.trim_start_matches("0x"))?).ok();
        let id = text
            .split_once(':')
            .and_then(|(vendor, device)| Some(Self(half(vendor)?, half(device)?)));
        id.ok_or(format!("{text:?} is not a PCI id such as \"10de:2330\""))
    }
}

impl Device {
    fn count(&self) -> u32 {
        self.count.map_or(1, |count| count.0)
    }

    /// Each of `devices` as many times as its `count`.
    fn expand(devices: &[Self]) -> impl Iterator<Item = &Self> {
        devices.iter().flat_map(|device| (0..device.count()).map(move |_| device))
    }
}

/// Checks what a type cannot, and counts the devices.
fn check(place: &str, devices: &[Device], nesting: usize) -> Result<u32> {
    let mut total = 0_u32;
    for (index, device) in devices.iter().enumerate() {
        let place = format!("{place}.pci[{index}]");
        let keys = [
            ("model", device.model.is_some(), Kind::Gpu, "gpu"),
            ("link_layer", device.link_layer.is_some(), Kind::Nic, "nic"),
            ("gbps", device.gbps.is_some(), Kind::Nic, "nic"),
            ("pci", !device.pci.is_empty(), Kind::Switch, "switch"),
        ];
        if let Some((key, .., kind)) = keys.iter().find(|key| key.1 && key.2 != device.kind) {
            bail!("{place}: `{key}` is only for `kind: {kind}`");
        }
        if nesting > MAX_NESTING {
            bail!("{place}: switches are nested past the limit of {MAX_NESTING}");
        }
        let below = check(&place, &device.pci, nesting + 1)?;
        if Device::expand(&device.pci).count() > 32 {
            bail!("{place}: a switch is past the limit of 32 ports");
        }
        total += device.count() * (1 + below);
        if total > MAX_DEVICES {
            bail!("{place}: the machine is past the limit of {MAX_DEVICES} devices");
        }
    }
    Ok(total)
}

pub(crate) fn parse(text: &str) -> Result<Snapshot> {
    let Description { sockets, .. } = yaml::parse(text)?;
    if !(1..=MAX_SOCKETS).contains(&sockets.len()) {
        bail!("sockets: there are {}, outside the limits of 1 to {MAX_SOCKETS}", sockets.len());
    }
    let (mut cpus, mut devices) = (0, 0);
    for (index, socket) in sockets.iter().enumerate() {
        let place = format!("sockets[{index}]");
        cpus += socket.cores.0 * socket.threads_per_core.0;
        devices += check(&place, &socket.pci, 0)?;
        if cpus > MAX_CPUS || devices > MAX_DEVICES {
            bail!(
                "{place}: the machine is past the limit of {MAX_CPUS} CPUs or {MAX_DEVICES} devices"
            );
        }
    }

    let mut sys = Dir::default();
    let nodes = cpus::build(&mut sys, &sockets);
    let mut builder = pci::Builder::new(&mut sys);
    for (socket, node) in sockets.iter().zip(&nodes) {
        for device in Device::expand(&socket.pci) {
            builder
                .add_root(device, node)
                .map_err(|cause| Error::new(format!("sockets[{}]: {cause}", node.id)))?;
        }
    }
    let gpus = builder.finish();
    mend::tree(&mut sys)?;
    Snapshot::new(sys, &gpus)
}
