//! The settings of Slurm's steps.

use std::path::{Component, PathBuf};

use capabilities::Capabilities;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use topology::BusId;

/// The section `slurm`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Slurm {
    /// Whether a step may make user namespaces, as with `--allow-user-namespaces`.
    pub user_namespaces: bool,
    /// Which NICs a step gets.
    pub nic_choice: NicChoice,
    /// The ibdevs that steps may get. None means all.
    #[serde(deserialize_with = "super::section")]
    pub nics: Vec<String>,
    /// The GPUs that Slurm manages. None means all.
    #[serde(deserialize_with = "super::section")]
    pub gpus: Vec<BusId>,
    /// The capabilities of each lease, as for `--caps`.
    #[serde(deserialize_with = "super::capabilities")]
    pub capabilities: Capabilities,
    /// The host's character devices that a step keeps beside its lease's, each below `/dev`.
    #[serde(deserialize_with = "devices")]
    pub devices: Vec<PathBuf>,
}

impl Default for Slurm {
    fn default() -> Self {
        Self {
            user_namespaces: false,
            nic_choice: NicChoice::Nearest,
            nics: Vec::new(),
            gpus: Vec::new(),
            capabilities: Capabilities::default(),
            // Apptainer mounts images through FUSE, and MPI copies between ranks through the others.
            devices: ["/dev/fuse", "/dev/knem", "/dev/xpmem"].map(PathBuf::from).into(),
        }
    }
}

/// Which NICs a step gets, of those that it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NicChoice {
    /// Each of its GPUs' share of the NICs that are nearest to that GPU.
    Nearest,
    /// Every one, for jobs that name a NIC.
    All,
    /// No NIC.
    None,
}

fn devices<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
    let paths: Vec<PathBuf> = super::section(from)?;
    let is_below_dev = |path: &PathBuf| {
        path.parent().is_some_and(|dir| dir.starts_with("/dev"))
            && path.components().all(|it| it != Component::ParentDir)
    };
    match paths.iter().find(|path| !is_below_dev(path)) {
        Some(path) => Err(D::Error::custom(format!("{path:?} is not a path below /dev"))),
        None => Ok(paths),
    }
}
