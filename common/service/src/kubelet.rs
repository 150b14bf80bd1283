//! kubelet's checkpoints, which say what each pod was given before any of its containers starts.
//!
//! They are no public interface, so every key that is read must be there: a layout that we do not
//! know must not pass for one with no pods.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

/// kubelet's `--root-dir`, unless it is given another.
pub const USUAL_ROOT: &str = "/var/lib/kubelet";
/// The directory of device plugins. `--root-dir` does not move it, but some distributions do.
pub const DEVICE_PLUGINS: &str = "device-plugins";
/// The name of gpugate's driver for Dynamic Resource Allocation.
pub const DRA_DRIVER: &str = "gpugate.io";

const DEVICE_CHECKPOINT: &str = "kubelet_internal_checkpoint";
const CLAIM_CHECKPOINT: &str = "dra_manager_state";

/// What device plugins have given to containers.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceCheckpoint {
    /// When kubelet wrote it.
    pub written: SystemTime,
    /// The entries of all plugins.
    pub entries: Vec<DeviceEntry>,
}

/// One container's allocation of one resource.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct DeviceEntry {
    /// The pod's UID.
    #[serde(rename = "PodUID")]
    pub pod: String,
    /// The container's name.
    #[serde(rename = "ContainerName")]
    pub container: String,
    /// The resource's name.
    #[serde(rename = "ResourceName")]
    pub resource: String,
    /// The plugin's reply, in protobuf.
    #[serde(rename = "AllocResp", deserialize_with = "base64")]
    pub reply: Vec<u8>,
}

#[derive(Deserialize)]
struct Document<T> {
    #[serde(rename = "Data")]
    data: T,
}

#[derive(Deserialize)]
struct Devices {
    #[serde(rename = "PodDeviceEntries", deserialize_with = "nullable")]
    entries: Vec<DeviceEntry>,
}

#[derive(Deserialize)]
struct Claims {
    #[serde(rename = "ClaimInfoStateList", deserialize_with = "nullable")]
    claims: Vec<Claim>,
}

#[derive(Deserialize)]
struct Claim {
    #[serde(rename = "PodUIDs", deserialize_with = "nullable")]
    pods: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "DriverState", deserialize_with = "nullable")]
    drivers: BTreeMap<String, IgnoredAny>,
}

/// Go writes null for an empty collection.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(nullable::<_, String>(from)?).map_err(D::Error::custom)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<(T, SystemTime)>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let written = file.metadata()?.modified()?;
    let document: Document<T> = serde_json::from_reader(BufReader::new(file))?;
    Ok(Some((document.data, written)))
}

impl DeviceCheckpoint {
    /// Reads the checkpoint in a directory of device plugins, if there is one.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(DEVICE_CHECKPOINT);
        let found = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(found.map(|(Devices { entries }, written)| Self { written, entries }))
    }
}

/// Whether the kubelet in `root` has prepared a claim of gpugate's for the pod with this UID.
pub fn has_claim(root: &Path, pod: &str) -> Result<bool> {
    let path = root.join(CLAIM_CHECKPOINT);
    let find = || {
        let Some((text, _)) = read::<String>(&path)? else { return anyhow::Ok(false) };
        let Claims { claims } = serde_json::from_str(&text)?;
        Ok(claims.iter().any(|it| it.pods.contains_key(pod) && it.drivers.contains_key(DRA_DRIVER)))
    };
    find().with_context(|| format!("cannot read {}", path.display()))
}
