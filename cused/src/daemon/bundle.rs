//! What a runtime has granted a container. The container cannot change it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use topology::DeviceNumber;

use crate::lease::window::FilterFacts;
use crate::seccomp::Profile;

pub(super) const CONFIG: &str = "config.json";
/// With these, a process can open a mapping's file, through `map_files` or by its handle.
const OPENS_MAPPINGS: [&str; 3] =
    ["CAP_CHECKPOINT_RESTORE", "CAP_DAC_READ_SEARCH", "CAP_SYS_ADMIN"];

/// A container's state, as runtimes give it to hooks and listeners.
#[derive(Deserialize)]
pub(super) struct State {
    pub(super) id: String,
    #[serde(default)]
    pub(super) pid: i32,
    pub(super) bundle: PathBuf,
}

/// The parts of `config.json` that matter here.
#[derive(Deserialize)]
pub(crate) struct Bundle {
    root: Root,
    mounts: Option<Vec<Mount>>,
    process: Option<Process>,
    linux: Linux,
}

#[derive(Deserialize)]
struct Root {
    path: PathBuf,
    readonly: Option<bool>,
}

#[derive(Deserialize)]
struct Mount {
    destination: PathBuf,
}

#[derive(Deserialize)]
struct Process {
    env: Option<Vec<String>>,
    capabilities: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
struct Linux {
    devices: Option<Vec<Device>>,
    resources: Option<Resources>,
    seccomp: Option<Profile>,
}

#[derive(Deserialize)]
struct Resources {
    devices: Option<Vec<Device>>,
}

/// A node to make, or a rule of the device cgroup.
#[derive(Deserialize)]
struct Device {
    #[serde(rename = "type")]
    kind: Option<String>,
    major: Option<i64>,
    minor: Option<i64>,
    path: Option<PathBuf>,
    allow: Option<bool>,
}

impl Bundle {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let file = dir.join(CONFIG);
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(&file)?)?);
        let mut bundle = read().with_context(|| format!("cannot read {}", file.display()))?;
        bundle.root.path = dir.join(&bundle.root.path);
        Ok(bundle)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root.path
    }

    /// Whether the runtime itself mounts something there.
    pub(crate) fn mounts_on(&self, path: &Path) -> bool {
        self.mounts.iter().flatten().any(|mount| mount.destination == path)
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.root.readonly == Some(true)
    }

    /// A variable of the first process, which is empty if it is not set.
    pub(super) fn variable(&self, name: &str) -> &str {
        let env = self.process.iter().flat_map(|process| &process.env).flatten();
        let mut values = env.filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        values.next_back().unwrap_or_default()
    }

    /// The absolute directories in the first process's `LD_LIBRARY_PATH`.
    pub(super) fn library_path(&self) -> Vec<PathBuf> {
        let dirs = self.variable("LD_LIBRARY_PATH").split([':', ';']);
        dirs.filter(|dir| dir.starts_with('/')).map(PathBuf::from).collect()
    }

    /// Whether the node at `path` below `/dev` was granted by name. A privileged container has a
    /// copy of every lease's nodes, but at the host's paths and under a rule for all devices.
    pub(crate) fn has(&self, path: impl AsRef<Path>, node: DeviceNumber) -> bool {
        let wanted = (Some("c"), Some(node.major.into()), Some(node.minor.into()));
        let rules = self.linux.resources.iter().flat_map(|resources| &resources.devices);
        let all = self.linux.devices.iter().chain(rules).flatten();
        all.filter(|it| (it.kind.as_deref(), it.major, it.minor) == wanted)
            .any(|it| it.allow == Some(true) || it.path == Some(Path::new("/dev").join(&path)))
    }

    pub(crate) fn profile(&self) -> Option<&Profile> {
        self.linux.seccomp.as_ref()
    }

    pub(super) fn filter_facts(&self) -> FilterFacts {
        // Where the sets are not given, a runtime may leave a process with all of its own.
        let sets = self.process.as_ref().and_then(|process| process.capabilities.as_ref());
        let opens_mappings =
            |name: &String| OPENS_MAPPINGS.iter().any(|it| it.eq_ignore_ascii_case(name));
        FilterFacts {
            has_fence: self.profile().is_some_and(Profile::has_fence),
            allows_mseal: self.profile().is_some_and(Profile::surely_allows_mseal),
            cannot_open_mappings: sets
                .is_some_and(|sets| !sets.values().flatten().flatten().any(opens_mappings)),
        }
    }
}
