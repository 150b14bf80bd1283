//! The one configuration file of both daemons and the device plugin.

mod kubernetes;
mod slurm;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::Result;
use capabilities::{Capabilities, Isolation};
use clap::Args;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

pub use self::kubernetes::*;
pub use self::slurm::{NicChoice, Slurm};

/// The configuration's path, unless `--config` gives another.
pub const DEFAULT_FILE: &str = "/etc/gpugate/config.yaml";
const FORMAT: &str = "gpugate-config";
const VERSION: u32 = 2;

/// The flag that names the file.
#[derive(Args, Debug, Default)]
pub struct ConfigOption {
    /// The configuration, in place of /etc/gpugate/config.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigOption {
    /// Loads the file that the flag names, as [`Config::load`] does.
    pub fn load(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }
}

/// The flags of `serve`.
#[derive(Args, Debug)]
pub struct ServeOptions {
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would take it for help")]
    pub config: ConfigOption,
    /// Only check the configuration
    #[arg(long)]
    pub check: bool,
}

/// All settings. Each has a default.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    format: IgnoredAny,
    version: IgnoredAny,
    /// The directory for sockets and mounts.
    #[serde(deserialize_with = "absolute")]
    pub run_dir: PathBuf,
    /// The directory for what outlasts a reboot. Programs must be able to run from it.
    #[serde(deserialize_with = "absolute")]
    pub state_dir: PathBuf,
    /// The settings of `sysfsd serve`.
    #[serde(deserialize_with = "section")]
    pub sysfsd: Sysfsd,
    /// The settings of `cused serve`.
    #[serde(deserialize_with = "cused_section")]
    pub cused: Cused,
    /// The settings of the device plugin.
    #[serde(deserialize_with = "kubernetes::section")]
    pub kubernetes: Kubernetes,
    /// The settings of Slurm's steps.
    #[serde(deserialize_with = "section")]
    pub slurm: Slurm,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: IgnoredAny,
            version: IgnoredAny,
            run_dir: "/run/gpugate".into(),
            state_dir: "/var/lib/gpugate".into(),
            sysfsd: Sysfsd::default(),
            cused: Cused::default(),
            kubernetes: Kubernetes::default(),
            slurm: Slurm::default(),
        }
    }
}

impl Config {
    /// Reads `file`, or else [`DEFAULT_FILE`] if there is one.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let default =
            Some(Path::new(DEFAULT_FILE)).filter(|file| file.is_symlink() || file.exists());
        match file.or(default) {
            Some(file) => Ok(topology::read_yaml(file, FORMAT, VERSION)?),
            None => Ok(Self::default()),
        }
    }
}

/// The section `sysfsd`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sysfsd {
    /// The machine whose devices are offered: `/sys`, a preset or a file.
    pub source: PathBuf,
    /// The address on which Prometheus may scrape the daemon.
    #[serde(deserialize_with = "address")]
    pub metrics: Option<SocketAddr>,
    /// The Xids after which a GPU still counts as healthy.
    #[serde(deserialize_with = "section")]
    pub ignored_xids: Vec<u32>,
}

impl Default for Sysfsd {
    fn default() -> Self {
        // Those that a program causes, as NVIDIA's device plugin lists them.
        let ignored_xids = vec![13, 31, 43, 45, 68, 109];
        Self { source: "/sys".into(), metrics: None, ignored_xids }
    }
}

/// Enough for 64 listeners and nodes that each have all their threads.
const WORKER_TASKS: NonZeroU32 = NonZeroU32::new(8192).unwrap();

/// The section `cused`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Cused {
    /// The address on which Prometheus may scrape the daemon.
    #[serde(deserialize_with = "address")]
    pub metrics: Option<SocketAddr>,
    /// The directory in which runtimes look for CDI specs.
    #[serde(deserialize_with = "absolute")]
    pub cdi_dir: PathBuf,
    /// A runtime's default profile, into which ours is merged.
    pub seccomp_base: Option<PathBuf>,
    /// The Linux capabilities whose rules in that profile are kept, as with `--cap`.
    #[serde(deserialize_with = "section")]
    pub seccomp_caps: Vec<String>,
    /// Whether a container that has a lease and lacks the profile is refused at its start.
    pub require_profile: bool,
    /// The privileged capabilities that a lease may be given by name.
    #[serde(deserialize_with = "capabilities")]
    pub privileged: Capabilities,
    /// Whether a lease may ask for direct isolation.
    pub allow_direct: bool,
    /// The isolation of a lease that asks for none. `direct` here also allows it.
    pub isolation: Isolation,
    /// The limit on each worker's memory, or `None` for half of the node's.
    pub worker_memory_mib: Option<NonZeroU32>,
    /// The limit on each worker's threads and processes.
    pub worker_tasks: NonZeroU32,
    /// Whether verbs run unsealed, as with `--allow-unsealed`.
    pub allow_unsealed: bool,
    /// Whether every lease goes without `rdma_cm`, as with `--withhold-rdma-cm`.
    pub withhold_rdma_cm: bool,
    /// Whether a driver that no table lists is refused, as with `--require-listed-driver`. A
    /// written `allow_unlisted_driver: false` also sets it.
    pub require_listed_driver: bool,
    /// Whether a driver that is older than its branch's tables is accepted, as with
    /// `--allow-unlisted-driver`.
    #[serde(skip)]
    pub allow_unlisted_driver: bool,
    /// `allow_unlisted_driver` as it was written: `false` says more than its absence does.
    #[serde(rename = "allow_unlisted_driver")]
    written_allow_unlisted: Option<bool>,
    /// The directory of the operator's own tables, as for `--nvidia-tables`.
    pub nvidia_tables: Option<PathBuf>,
    /// The directories of NVIDIA's libraries and programs, which a lease with a GPU gets.
    pub nvidia_dirs: Vec<PathBuf>,
}

impl Default for Cused {
    fn default() -> Self {
        let libraries = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        Self {
            metrics: None,
            cdi_dir: "/var/run/cdi".into(),
            seccomp_base: None,
            seccomp_caps: Vec::new(),
            require_profile: false,
            privileged: Capabilities::default(),
            allow_direct: false,
            isolation: Isolation::Strict,
            worker_memory_mib: None,
            worker_tasks: WORKER_TASKS,
            allow_unsealed: false,
            withhold_rdma_cm: false,
            require_listed_driver: false,
            allow_unlisted_driver: false,
            written_allow_unlisted: None,
            nvidia_tables: None,
            nvidia_dirs: vec![libraries.into(), "/usr/lib64".into(), "/usr/bin".into()],
        }
    }
}

/// A section whose keys are all commented out is null.
fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn cused_section<'de, D: Deserializer<'de>>(from: D) -> Result<Cused, D::Error> {
    let mut cused: Cused = section(from)?;
    cused.allow_direct |= !cused.isolation.is_strict();
    match cused.written_allow_unlisted.take() {
        Some(true) if cused.require_listed_driver => {
            let cause = "require_listed_driver and allow_unlisted_driver are both true; remove one";
            return Err(D::Error::custom(cause));
        }
        Some(true) => cused.allow_unlisted_driver = true,
        Some(false) => cused.require_listed_driver = true,
        None => {}
    }
    Ok(cused)
}

fn absolute<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::deserialize(from)?;
    let cause = format!("{path:?} is not an absolute path");
    if path.is_absolute() { Ok(path) } else { Err(D::Error::custom(cause)) }
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let parse = |text: String| {
        let cause = format!("{text:?} is not an address and a port, such as 127.0.0.1:9410");
        text.parse().map_err(|_| D::Error::custom(cause))
    };
    Option::deserialize(from)?.map(parse).transpose()
}

fn capabilities<'de, D: Deserializer<'de>>(from: D) -> Result<Capabilities, D::Error> {
    section::<_, Vec<String>>(from)?.join(",").parse().map_err(D::Error::custom)
}
