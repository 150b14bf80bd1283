//! Which container has which grant, by kubelet's own record. Unlike the pod-resources API, that
//! covers init containers, and tells two holders of one id apart.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use prost::Message;
use service::Name;
use service::kubelet::{DeviceCheckpoint, DeviceEntry};

use crate::allocator::Grant;
use crate::api::Allocation;

/// The prefix of the annotation that names a grant. The name is in the key, as kubelet merges a
/// container's annotations.
const MARK: &str = "grant.gpugate.io/";

/// Has a reply name its grant, so that the checkpoint does.
pub(crate) fn mark(allocation: &mut Allocation, grant: &Grant) {
    allocation.annotations.insert(format!("{MARK}{}", grant.name), grant.resource.clone());
}

#[derive(Debug)]
pub(crate) struct Checkpoint {
    pub(crate) written: SystemTime,
    /// The entries of this plugin's resources.
    pub(crate) entries: Vec<Entry>,
}

/// One container's allocation of one resource.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) pod: String,
    pub(crate) container: String,
    pub(crate) resource: String,
    pub(crate) grant: Name,
}

impl Checkpoint {
    /// Reads the checkpoint in kubelet's `device-plugins` directory.
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let place = dir.display();
        let all = DeviceCheckpoint::read(dir)?;
        let all = all.with_context(|| format!("kubelet has no checkpoint in {place}"))?;
        let mut entries = Vec::new();
        for DeviceEntry { pod, container, resource, reply, .. } in all.entries {
            let reply = Allocation::decode(&*reply);
            let reply = reply.with_context(|| format!("the checkpoint in {place}, pod {pod}"))?;
            let mut keys = reply.annotations.keys();
            let grant = keys.find_map(|key| key.strip_prefix(MARK)?.parse().ok());
            entries.extend(grant.map(|grant| Entry { pod, container, resource, grant }));
        }
        Ok(Self { written: all.written, entries })
    }
}
