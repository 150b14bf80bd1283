//! Chooses which of the devices on offer takes the place of each saved one.

use std::collections::BTreeSet;

use super::{GpuRecord, NicRecord, verbs_index};
use crate::error::{Error, Result, bail};

/// A GPU or a NIC, saved or on offer. For one on offer, the job's names are the host's.
pub trait Device {
    /// `GPU` or `NIC`.
    const KIND: &'static str;
    /// Whether a job takes all of its devices to be of one model.
    const IS_UNIFORM: bool;

    /// The number that the job knows the device by.
    fn order(&self) -> u32;
    /// A name that stays the same when the driver is loaded again.
    fn identity(&self) -> String;
    /// The device's PCI vendor and device ids.
    fn model(&self) -> &str;
    /// Whether a user could mean it by `name`.
    fn is_called(&self, name: &str) -> bool;
    /// How messages name it.
    fn label(&self) -> String;
    /// Why no job can be moved to or from it.
    fn flaw(&self) -> Option<String> {
        None
    }
}

impl Device for GpuRecord {
    const KIND: &'static str = "GPU";
    const IS_UNIFORM: bool = true;

    fn order(&self) -> u32 {
        self.minor.0
    }

    fn identity(&self) -> String {
        self.uuid.clone()
    }

    fn model(&self) -> &str {
        &self.pci_id
    }

    fn is_called(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let bare = name.strip_prefix("gpu-").or(name.strip_prefix("gpu")).unwrap_or(&name);
        bare.parse() == Ok(self.minor.0)
            || name.parse() == Ok(self.bus_id)
            || self.uuid.strip_prefix("GPU-") == Some(bare)
    }

    fn label(&self) -> String {
        format!("{} ({})", self.minor.0, self.uuid)
    }

    fn flaw(&self) -> Option<String> {
        let number = self.subdevice_instance;
        (number != 0).then(|| {
            format!("is subdevice {number}, and only subdevice 0 can be restored; turn SLI off")
        })
    }
}

impl Device for NicRecord {
    const KIND: &'static str = "NIC";
    const IS_UNIFORM: bool = false;

    fn order(&self) -> u32 {
        verbs_index(&self.node).unwrap_or(u32::MAX)
    }

    /// A VF's GUID is zero until someone sets it.
    fn identity(&self) -> String {
        format!("{} {}", self.ibdev, self.guid.as_deref().unwrap_or_default())
    }

    fn model(&self) -> &str {
        self.pci_id.as_deref().unwrap_or("soft device")
    }

    fn is_called(&self, name: &str) -> bool {
        name.trim_start_matches("/dev/infiniband/") == self.node || name == self.ibdev
    }

    fn label(&self) -> String {
        format!("{} ({})", self.node, self.ibdev)
    }
}

fn list<D: Device>(devices: &[&D], describe: impl Fn(&D) -> String) -> String {
    let all: Vec<String> = devices.iter().map(|device| describe(device)).collect();
    if all.is_empty() { "none".to_owned() } else { all.join(", ") }
}

fn sorted<D: Device>(devices: &[D]) -> Vec<&D> {
    let mut sorted: Vec<&D> = devices.iter().collect();
    sorted.sort_by_key(|device| device.order());
    sorted
}

/// Gives each saved device with the one that takes its place, in the order of the saved ones.
///
/// `map` names pairs, old and new. Without it, the same set maps to itself. Otherwise the rest of
/// both are paired in order, and those on offer that are left over stay out.
pub fn pair<'a, D: Device>(
    saved: &'a [D],
    offered: &'a [D],
    map: &[(&str, &str)],
) -> Result<Vec<(&'a D, &'a D)>> {
    let (mut old, mut new, kind) = (sorted(saved), sorted(offered), D::KIND);
    if new.len() < old.len() {
        bail!(
            "too few {kind}s: the job had {}, and is offered {}",
            list(&old, D::label),
            list(&new, D::label)
        );
    }
    let identities = |devices: &[D]| devices.iter().map(D::identity).collect::<BTreeSet<_>>();
    let is_same_set = map.is_empty() && identities(saved) == identities(offered);
    if is_same_set {
        new.sort_by_cached_key(|new| old.iter().position(|old| old.identity() == new.identity()));
    } else if D::IS_UNIFORM && !old.is_empty() {
        for (whose, devices) in [("that the job had", &old), ("on offer", &new)] {
            if devices.iter().any(|device| device.model() != devices[0].model()) {
                let models =
                    list(devices, |device| format!("{} is {}", device.label(), device.model()));
                bail!("the {kind}s {whose} are of mixed models: {models}");
            }
        }
    }

    let mut pairs = Vec::new();
    for &(from, to) in map {
        let take = |devices: &mut Vec<&'a D>, name: &str, whose: &str| {
            let index = devices.iter().position(|device| device.is_called(name)).ok_or_else(|| {
                Error::new(format!(
                    "the map has {from}={to}, but {name:?} is mapped twice or is no {kind} {whose}; there remain {}",
                    list(devices, D::label)
                ))
            });
            index.map(|index| devices.remove(index))
        };
        pairs.push((take(&mut old, from, "that the job had")?, take(&mut new, to, "on offer")?));
    }
    pairs.extend(old.into_iter().zip(new));
    pairs.sort_by_key(|pair| pair.0.order());

    for &(old, new) in &pairs {
        for (device, whose) in [(old, "the job's"), (new, "the offered")] {
            if let Some(flaw) = device.flaw() {
                bail!("{whose} {kind} {} {flaw}", device.label());
            }
        }
        if old.model() != new.model() {
            bail!(
                "the job's {kind} {} was a {}, and {} is another model, {}",
                old.label(),
                old.model(),
                new.label(),
                new.model()
            );
        }
    }
    Ok(pairs)
}
