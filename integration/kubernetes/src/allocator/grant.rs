//! The slots that a container holds. The daemons' labels are the only record of them.

use std::collections::BTreeSet;

use service::Name;
use service::control::Labels;

use super::slot::Slot;

const RESOURCE: &str = "gpugate.io/resource";
const IDS: &str = "gpugate.io/ids";
const SHARED: &str = "gpugate.io/shared";

/// A lease or a view that was made for a container.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) name: Name,
    pub(crate) resource: String,
    pub(crate) slots: Vec<Slot>,
    /// Whether the grant's NICs may have other holders.
    pub(crate) is_shared: bool,
}

impl Grant {
    /// The labels under which a daemon keeps the grant.
    pub(crate) fn labels(&self) -> Labels {
        let ids: Vec<_> = self.slots.iter().map(Slot::to_string).collect();
        let labels = [(RESOURCE, self.resource.clone()), (IDS, ids.join(" "))].into_iter();
        let shared = self.is_shared.then(|| (SHARED, "true".to_owned()));
        labels.chain(shared).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Gives `None` for a lease or a view that another client has made.
    pub(crate) fn from_labels(name: Name, labels: &Labels) -> Option<Self> {
        Some(Self {
            name,
            resource: labels.get(RESOURCE)?.clone(),
            slots: Slot::parse_all(labels.get(IDS)?.split(' ')).ok()?,
            is_shared: labels.contains_key(SHARED),
        })
    }

    /// The distinct names that `of` finds in the grant's slots.
    pub(crate) fn devices(&self, of: fn(&Slot) -> Option<String>) -> Vec<String> {
        self.slots.iter().filter_map(of).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
