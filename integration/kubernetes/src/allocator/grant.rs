//! The slots that a container or a claim holds. The daemons' labels are the only record of them.

use std::collections::{BTreeMap, BTreeSet};

use service::Name;
use service::control::Labels;
use topology::NicIdentity;

use super::slot::Slot;

const RESOURCE: &str = "gpugate.io/resource";
const SLOTS: &str = "gpugate.io/ids";
/// Only where one differs from its slot's text.
const KUBELET_IDS: &str = "gpugate.io/kubelet-ids";
const SHARED: &str = "gpugate.io/shared";
const CLAIM: &str = "gpugate.io/claim";
/// A NIC's name follows, and the value is its identity.
const NIC: &str = "gpugate.io/nic.";

/// A lease or a view that was made for a container or a claim.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) name: Name,
    pub(crate) resource: String,
    pub(crate) slots: Vec<Slot>,
    /// The id by which kubelet knows each slot.
    pub(crate) ids: Vec<String>,
    /// The NIC that each name in the slots stands for. An earlier release's grant has none.
    pub(crate) nic_identities: BTreeMap<String, NicIdentity>,
    /// Whether the grant's NICs may have other holders.
    pub(crate) is_shared: bool,
    /// `NAMESPACE/NAME` of its ResourceClaim, if the DRA driver made it.
    pub(crate) claim: Option<String>,
    /// Whether the lease cannot serve for now.
    pub(crate) is_closed: bool,
}

fn texts(slots: &[Slot]) -> Vec<String> {
    slots.iter().map(Slot::to_string).collect()
}

impl Grant {
    pub(crate) fn new(name: Name, resource: &str, slots: Vec<Slot>) -> Self {
        Self {
            name,
            resource: resource.to_owned(),
            ids: texts(&slots),
            slots,
            nic_identities: BTreeMap::new(),
            is_shared: false,
            claim: None,
            is_closed: false,
        }
    }

    /// The labels under which a daemon keeps the grant.
    pub(crate) fn labels(&self) -> Labels {
        let slots = texts(&self.slots);
        let labels = [
            (RESOURCE, Some(self.resource.clone())),
            (SLOTS, Some(slots.join(" "))),
            (KUBELET_IDS, (self.ids != slots).then(|| self.ids.join(" "))),
            (SHARED, self.is_shared.then(|| "true".to_owned())),
            (CLAIM, self.claim.clone()),
        ];
        let labels = labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let nics =
            self.nic_identities.iter().map(|(name, it)| (format!("{NIC}{name}"), it.to_string()));
        labels.chain(nics).collect()
    }

    /// Gives `None` for a lease or a view that another client has made.
    pub(crate) fn from_labels(name: Name, labels: &Labels) -> Option<Self> {
        let nic = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(NIC)?.to_owned(), value.parse().ok()?))
        };
        let slots = labels.get(SLOTS)?;
        Some(Self {
            name,
            resource: labels.get(RESOURCE)?.clone(),
            slots: Slot::parse_all(slots.split(' ')).ok()?,
            ids: labels.get(KUBELET_IDS).unwrap_or(slots).split(' ').map(str::to_owned).collect(),
            nic_identities: labels.iter().filter_map(nic).collect(),
            is_shared: labels.contains_key(SHARED),
            claim: labels.get(CLAIM).cloned(),
            is_closed: false,
        })
    }

    pub(crate) fn gpus(&self) -> BTreeSet<&String> {
        self.slots.iter().flat_map(|slot| &slot.gpu).collect()
    }

    pub(crate) fn nics(&self) -> BTreeSet<&String> {
        self.slots.iter().flat_map(|slot| &slot.nics).collect()
    }
}
