//! The device plugin's settings.

use std::path::PathBuf;
use std::time::Duration;

use capabilities::{Capabilities, Capability, Isolation};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const MAX_SHARES: u32 = 1000;
const MAX_NICS_PER_GPU: u32 = 16;
const MAX_POLL_SECONDS: u32 = 3600;

/// The section `kubernetes`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Kubernetes {
    /// Whether the runtime is given a lease by its CDI name.
    pub cdi: bool,
    /// Whether pods get views from sysfsd, and no devices.
    pub sysfsd_only: bool,
    /// kubelet's `--root-dir`.
    #[serde(deserialize_with = "super::absolute")]
    pub kubelet_dir: PathBuf,
    /// How often sysfsd is asked for the devices and their health.
    #[serde(rename = "poll_seconds", deserialize_with = "seconds")]
    pub poll: Duration,
    /// The resources that pods may ask for.
    #[serde(deserialize_with = "resources")]
    pub resources: Vec<Resource>,
    /// The driver for Dynamic Resource Allocation.
    #[serde(deserialize_with = "super::section")]
    pub dra: Dra,
}

/// The section `kubernetes.dra`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Dra {
    /// Whether the plugin is also a DRA driver, and so talks to the API server.
    pub enabled: bool,
    /// How many claims may hold each NIC at once.
    #[serde(deserialize_with = "up_to::<_, MAX_SHARES>")]
    pub shares: u32,
    /// The ibdevs that it offers. None means all.
    #[serde(deserialize_with = "super::section")]
    pub nics: Vec<String>,
    /// The capabilities that a claim may name, beside those of its classes.
    #[serde(deserialize_with = "super::capabilities")]
    pub capabilities: Capabilities,
    /// Whether a claim may ask for direct isolation, where its classes do not give it.
    pub allow_direct: bool,
}

impl Default for Dra {
    fn default() -> Self {
        let capabilities = Capabilities::ALL.with(Capability::Verbs);
        Self { enabled: false, shares: 1, nics: Vec::new(), capabilities, allow_direct: false }
    }
}

impl Default for Kubernetes {
    fn default() -> Self {
        let kinds = [("gpu", Kind::Gpu), ("nic", Kind::Nic), ("gpu-nic", Kind::GpuNic)];
        Self {
            cdi: true,
            sysfsd_only: false,
            kubelet_dir: crate::kubelet::USUAL_ROOT.into(),
            poll: Duration::from_secs(10),
            resources: kinds
                .map(|(it, kind)| Resource::new(&format!("gpugate.io/{it}"), kind))
                .into(),
            dra: Dra::default(),
        }
    }
}

/// Reads the section, whose keys must agree.
pub(super) fn section<'de, D: Deserializer<'de>>(from: D) -> Result<Kubernetes, D::Error> {
    let it: Kubernetes = super::section(from)?;
    if it.resources.is_empty() && !it.dra.enabled {
        return Err(D::Error::custom("name at least one resource, or enable dra"));
    }
    if it.dra.enabled && (it.sysfsd_only || !it.cdi) {
        return Err(D::Error::custom("dra gives leases by CDI; turn cdi on, and sysfsd_only off"));
    }
    let needs_lease = |one: &&Resource| one.mig.is_some() || one.imex_channel.is_some();
    match it.resources.iter().find(needs_lease).filter(|_| it.sysfsd_only) {
        Some(Resource { name, .. }) => Err(D::Error::custom(format!(
            "{name} has mig or imex_channel, which only a lease can give; turn sysfsd_only off"
        ))),
        None => Ok(it),
    }
}

/// An extended resource.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Resource {
    /// The resource's name in a pod's limits.
    #[serde(deserialize_with = "resource_name")]
    pub name: String,
    /// The devices that one unit of the resource holds.
    pub kind: Kind,
    /// With this, a unit is a MIG instance in place of a GPU: one of this profile, or `any`.
    #[serde(default, deserialize_with = "mig_profile")]
    pub mig: Option<String>,
    /// The IMEX channel of each of its leases.
    #[serde(default, deserialize_with = "channel")]
    pub imex_channel: Option<u32>,
    /// How many may hold each NIC at once.
    #[serde(default = "one", deserialize_with = "up_to::<_, MAX_SHARES>")]
    pub shares: u32,
    /// How many NICs a unit of the kind `gpu-nic` has.
    #[serde(default = "one", deserialize_with = "up_to::<_, MAX_NICS_PER_GPU>")]
    pub nics_per_gpu: u32,
    /// The ibdevs that it draws on. None means all.
    #[serde(default, deserialize_with = "super::section")]
    pub nics: Vec<String>,
    /// The capabilities of its leases, as for `--caps`.
    #[serde(default, deserialize_with = "super::capabilities")]
    pub capabilities: Capabilities,
    /// The isolation of its leases, or `None` for `cused.isolation`.
    #[serde(default)]
    pub isolation: Option<Isolation>,
}

impl Resource {
    /// A resource that shares nothing and has the default capabilities.
    pub fn new(name: &str, kind: Kind) -> Self {
        let capabilities = Capabilities::default();
        Self {
            name: name.to_owned(),
            kind,
            mig: None,
            imex_channel: None,
            shares: 1,
            nics_per_gpu: 1,
            nics: Vec::new(),
            capabilities,
            isolation: None,
        }
    }

    /// Whether a NIC may have other holders.
    pub fn is_shared(&self) -> bool {
        self.shares > 1
    }
}

/// The devices that one unit of a resource holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A GPU.
    Gpu,
    /// A NIC, or a share of one.
    Nic,
    /// A GPU and its nearest NIC, or several.
    GpuNic,
}

/// A resource whose keys agree, checked while the parser still knows its line.
#[derive(Deserialize)]
#[serde(try_from = "Resource")]
struct Checked(Resource);

impl TryFrom<Resource> for Checked {
    type Error = String;

    fn try_from(it: Resource) -> Result<Self, String> {
        if it.kind == Kind::Gpu && (it.is_shared() || !it.nics.is_empty()) {
            return Err(format!("{} has no NIC, so it takes neither shares nor nics", it.name));
        }
        if it.kind != Kind::GpuNic && it.nics_per_gpu > 1 {
            return Err(format!("{} has nics_per_gpu, which needs the kind gpu-nic", it.name));
        }
        if it.kind != Kind::Gpu && it.mig.is_some() {
            return Err(format!("{} has mig, which goes only with the kind gpu", it.name));
        }
        if it.kind == Kind::Nic && it.imex_channel.is_some() {
            return Err(format!("{} has no GPU, so it takes no imex_channel", it.name));
        }
        if it.capabilities.has(Capability::ImexChannel) && it.imex_channel.is_none() {
            return Err(format!(
                "{} has the capability imex-channel, but no imex_channel",
                it.name
            ));
        }
        Ok(Self(it))
    }
}

fn resources<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Resource>, D::Error> {
    let mut all = Vec::<Resource>::new();
    for Checked(resource) in Vec::deserialize(from)? {
        if all.iter().any(|other| other.name == resource.name) {
            return Err(D::Error::custom(format!("two resources are named {}", resource.name)));
        }
        all.push(resource);
    }
    Ok(all)
}

/// kubelet would refuse any other, but only on a node and without saying why.
fn resource_name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let is_word = |word: &str, inner: &str| {
        (1..=63).contains(&word.len())
            && word.trim_matches(|c| inner.contains(c)) == word
            && word.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(c))
    };
    let text = String::deserialize(from)?;
    let (domain, name) = text.split_once('/').unwrap_or_default();
    // A quota puts `requests.` before it, within the 253 bytes of a domain.
    let is_domain = domain.len() <= 244
        && domain == domain.to_ascii_lowercase()
        && domain.split('.').all(|label| is_word(label, "-"));
    let cause = if !is_domain || !is_word(name, "-_.") {
        "is not a resource's name, such as gpugate.io/gpu"
    } else if domain.ends_with("kubernetes.io") || domain.starts_with("requests.") {
        "is in a domain that Kubernetes keeps for itself"
    } else {
        return Ok(text);
    };
    Err(D::Error::custom(format!("{text:.80?} {cause}")))
}

fn one() -> u32 {
    1
}

fn up_to<'de, D: Deserializer<'de>, const MAX: u32>(from: D) -> Result<u32, D::Error> {
    let text = String::deserialize(from)?;
    let number = text.parse().ok().filter(|number| (1..=MAX).contains(number));
    number.ok_or_else(|| D::Error::custom(format!("{text:.80?} is not a number from 1 to {MAX}")))
}

fn mig_profile<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(from)?;
    let profile = text.to_ascii_lowercase();
    let is_profile = profile.starts_with(|c: char| c.is_ascii_digit()) && profile.contains("g.");
    if is_profile || profile == "any" {
        return Ok(Some(profile));
    }
    Err(D::Error::custom(format!("{text:.80?} is not `any` or a MIG profile, such as 1g.10gb")))
}

fn channel<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    let text = String::deserialize(from)?;
    let cause = |_| D::Error::custom(format!("{text:.80?} is not a channel's number, such as 0"));
    text.parse().map(Some).map_err(cause)
}

fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    up_to::<_, MAX_POLL_SECONDS>(from).map(|seconds| Duration::from_secs(seconds.into()))
}
