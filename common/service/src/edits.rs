//! What a runtime must add to a container.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use topology::DeviceNumber;

/// All that gives a container its lease or its view, but for the seccomp profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edits {
    /// Character devices that it may read and write.
    pub nodes: Vec<Node>,
    /// Recursive, read-only binds.
    pub mounts: Vec<Mount>,
    /// Its environment.
    pub env: BTreeMap<String, String>,
}

/// A character device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// In the container.
    pub path: PathBuf,
    /// A node with the same numbers.
    pub host_path: PathBuf,
    /// Those numbers.
    pub number: DeviceNumber,
}

/// A bind mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// In the container.
    pub path: PathBuf,
    /// What is bound there.
    pub host_path: PathBuf,
}

impl Edits {
    /// Adds a mount.
    pub fn bind(&mut self, host_path: impl Into<PathBuf>, path: impl Into<PathBuf>) {
        self.mounts.push(Mount { path: path.into(), host_path: host_path.into() });
    }
}
