//! The device numbers of our nodes.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use topology::DeviceNumber;

/// NVIDIA's libraries search `/proc/devices` by substring, so a name must never hold `nvidia`.
pub(super) const NAME_PREFIX: &str = "gpugate-";

/// Which numbers a lease's nodes get.
#[derive(Serialize, Deserialize)]
pub(crate) enum Numbering {
    Lowest,
    /// Minors in turn, from this one.
    From(u32),
    /// By their paths below `/dev`.
    Kept(Vec<(String, DeviceNumber)>),
}

impl Numbering {
    pub(super) fn choose(&self, path: &str) -> Result<DeviceNumber> {
        match self {
            Self::Lowest => Ok(free_number()),
            Self::From(minor) => Ok(DeviceNumber { minor: *minor, ..free_number() }),
            Self::Kept(nodes) => {
                let found = nodes.iter().find(|node| node.0 == path).map(|node| node.1);
                found.with_context(|| format!("/dev/{path} is new since the lease was made"))
            }
        }
    }
}

pub(super) fn registered_number(name: &str) -> Option<DeviceNumber> {
    DeviceNumber::parse(&fs::read_to_string(format!("/sys/class/cuse/{name}/dev")).ok()?)
}

/// The lowest free minor of our major, or major 0, which asks the kernel for one.
fn free_number() -> DeviceNumber {
    let names = fs::read_dir("/sys/class/cuse")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let taken: Vec<DeviceNumber> = names
        .filter(|name| name.starts_with(NAME_PREFIX))
        .filter_map(|name| registered_number(&name))
        .collect();
    let mut number = DeviceNumber {
        major: taken.iter().map(|number| number.major).max().unwrap_or(0),
        minor: 0,
    };
    while taken.contains(&number) {
        number.minor += 1;
    }
    number
}
