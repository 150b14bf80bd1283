//! The nodes, mounts and variables that a runtime must add to a container.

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
    /// The variables to set in the container's environment.
    pub env: BTreeMap<String, String>,
}

/// A character device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The node's path in the container.
    pub path: PathBuf,
    /// A node with the same numbers.
    pub host_path: PathBuf,
    /// The device's major and minor.
    pub number: DeviceNumber,
}

/// A bind mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The mount point in the container.
    pub path: PathBuf,
    /// The file or directory on the host that is bound there.
    pub host_path: PathBuf,
}

impl Edits {
    /// Adds a mount.
    pub fn bind(&mut self, host_path: impl Into<PathBuf>, path: impl Into<PathBuf>) {
        self.mounts.push(Mount { path: path.into(), host_path: host_path.into() });
    }
}
