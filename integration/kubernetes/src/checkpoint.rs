//! kubelet's own record of which container has which allocation. Unlike the pod-resources API, it
//! covers init containers, and tells two holders of one id apart.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Deserialize;
use service::Name;

use crate::allocator::Grant;
use crate::api::Allocation;

const FILE: &str = "kubelet_internal_checkpoint";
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

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "Data")]
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    /// The list may be null, but not missing: a layout that we do not know must not pass for no
    /// pods.
    #[serde(rename = "PodDeviceEntries", deserialize_with = "Option::deserialize")]
    entries: Option<Vec<RawEntry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RawEntry {
    #[serde(rename = "PodUID")]
    pod: String,
    container_name: String,
    resource_name: String,
    #[serde(deserialize_with = "Option::deserialize")]
    alloc_resp: Option<String>,
}

impl Checkpoint {
    /// Reads the checkpoint in kubelet's `device-plugins` directory.
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        Self::parse(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let written = file.metadata()?.modified()?;
        let document: Document = serde_json::from_reader(BufReader::new(file))?;
        let mut entries = Vec::new();
        for raw in document.data.entries.unwrap_or_default() {
            let reply = BASE64_STANDARD.decode(raw.alloc_resp.unwrap_or_default())?;
            let annotations = Allocation::decode(&*reply)?.annotations;
            let grant = annotations.keys().find_map(|key| key.strip_prefix(MARK)?.parse().ok());
            entries.extend(grant.map(|grant| Entry {
                pod: raw.pod,
                container: raw.container_name,
                resource: raw.resource_name,
                grant,
            }));
        }
        Ok(Self { written, entries })
    }
}
