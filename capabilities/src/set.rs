//! Capabilities, and sets of them.

use std::fmt;
use std::str::FromStr;

/// A group of requests that an operator can grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// Open a NIC and query it.
    VerbsQuery,
    /// That, and ordinary traffic.
    Verbs,
    /// That, and raw packet queues and flow steering. Privileged.
    VerbsRaw,
    /// Ordinary traffic, and mlx5 firmware commands. Privileged.
    VerbsDevx,
}

impl Capability {
    const NAMES: [(Self, &str); 4] = [
        (Self::VerbsQuery, "verbs-query"),
        (Self::Verbs, "verbs"),
        (Self::VerbsRaw, "verbs-raw"),
        (Self::VerbsDevx, "verbs-devx"),
    ];

    /// The capability that comes with this one.
    fn includes(self) -> Option<Self> {
        match self {
            Self::VerbsQuery => None,
            Self::Verbs => Some(Self::VerbsQuery),
            Self::VerbsRaw | Self::VerbsDevx => Some(Self::Verbs),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|row| row.0 == *self).try_for_each(|row| f.write_str(row.1))
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|row| row.1.eq_ignore_ascii_case(name.trim()));
        found.map(|row| row.0).ok_or_else(|| {
            format!(
                "{name:?} is not a capability; there are {}",
                Self::NAMES.map(|row| row.1).join(", ")
            )
        })
    }
}

/// What a lease was granted, with all that that includes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// Adds a capability, and those that it includes.
    #[must_use]
    pub fn with(self, capability: Capability) -> Self {
        let set = Self(self.0 | 1 << capability as u32);
        capability.includes().map_or(set, |included| set.with(included))
    }

    /// Whether the set holds `capability`.
    pub fn has(self, capability: Capability) -> bool {
        self.0 & 1 << capability as u32 != 0
    }

    /// The set for a lease with a NIC: `verbs`, unless a verbs capability was named.
    #[must_use]
    pub fn for_nic(self) -> Self {
        if self.has(Capability::VerbsQuery) { self } else { self.with(Capability::Verbs) }
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().fold(Self::default(), Self::with)
    }
}
