//! NVIDIA's driver on this host: its version, its device numbers and its names for the GPUs.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use capabilities::nvidia::{Abi, Gpu, Version};
use clap::Args;
use launch::mounts::Detached;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use serde::{Deserialize, Serialize};
use service::config::Config;
use tablegen::{Choice, Store, Unlisted};
use topology::{DeviceNumber, Snapshot};

use crate::container::make_node;

pub(crate) const PROC: &str = "/proc/driver/nvidia";
const MAJOR: u32 = 195;
pub(crate) const CONTROL: DeviceNumber = DeviceNumber { major: MAJOR, minor: 255 };

/// Which table a driver gets.
#[derive(Args, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableOptions {
    /// Tables from `cused nvidia-table`, which come before the built-in ones
    #[arg(long, value_name = "DIR", default_value = tablegen::DEFAULT_DIR)]
    nvidia_tables: PathBuf,
    /// Refuse a driver that no table lists. By default, a later release of a known branch gets the table of the release before it
    #[arg(long, conflicts_with = "allow_unlisted_driver")]
    #[serde(default)]
    require_listed_driver: bool,
    /// Accept even a release that is earlier than every table of its branch. The risk: where it differs from the nearest table, a request may fail or pass unchecked
    #[arg(long)]
    allow_unlisted_driver: bool,
    /// One damaged file must not stop a node's leases. The daemon logs it.
    #[arg(skip)]
    #[serde(default)]
    skips_damaged: bool,
}

impl TableOptions {
    pub(crate) fn of(config: &Config) -> Self {
        let dir = config.cused.nvidia_tables.clone();
        Self {
            nvidia_tables: dir.unwrap_or_else(|| tablegen::DEFAULT_DIR.into()),
            require_listed_driver: config.cused.require_listed_driver,
            allow_unlisted_driver: config.cused.allow_unlisted_driver,
            skips_damaged: true,
        }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.nvidia_tables
    }

    /// Every driver that has a table. A damaged table is an error.
    pub(crate) fn all(&self) -> Result<Vec<Abi>> {
        Store::open(self.dir())?.all().iter().map(Choice::abi).collect()
    }

    pub(crate) fn choose(&self, version: &Version) -> Result<Choice> {
        Ok(self.choose_with_warning(version)?.0)
    }

    /// The table, and what the operator must be told if it does not list the driver.
    pub(crate) fn choose_with_warning(
        &self,
        version: &Version,
    ) -> Result<(Choice, Option<String>)> {
        let store = match self.skips_damaged {
            true => Store::open_usable(self.dir()).0,
            false => Store::open(self.dir())?,
        };
        let unlisted = match (self.require_listed_driver, self.allow_unlisted_driver) {
            (true, _) => Unlisted::Refused,
            (false, false) => Unlisted::Later,
            (false, true) => Unlisted::Any,
        };
        let choice = store.choose_with(version, unlisted)?;
        let warning = (!choice.is_listed).then(|| {
            format!(
                "no table lists NVIDIA's driver {version}; using the table of {}, and denying \
                 requests of other sizes; {}",
                choice.version,
                store.cure()
            )
        });
        Ok((choice, warning))
    }
}

/// The loaded driver.
pub(crate) struct Module {
    pub(crate) version: Version,
    /// Whether it is built from the published source.
    pub(crate) is_open: bool,
}

impl Module {
    pub(crate) fn loaded() -> Result<Self> {
        let path = format!("{PROC}/version");
        let text = fs::read_to_string(&path)
            .with_context(|| format!("NVIDIA's driver is not loaded: cannot read {path}"))?;
        Self::parse(&text).with_context(|| format!("{path} names no version: {text:?}"))
    }

    fn parse(text: &str) -> Option<Self> {
        let line = text.lines().next()?;
        let version = line.split_whitespace().find_map(|word| word.parse().ok())?;
        Some(Self { version, is_open: line.contains("Open Kernel Module") })
    }
}

pub(crate) fn gpu_number(minor: u32) -> DeviceNumber {
    DeviceNumber { major: MAJOR, minor }
}

/// A major that the kernel has handed out under this name.
pub(crate) fn major_of(name: &str) -> Option<u32> {
    let devices = fs::read_to_string("/proc/devices").ok()?;
    devices.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' ')?.trim().parse().ok())
}

/// The node whose open file shows the driver the right to manage IMEX, by its path below `/dev`.
pub(crate) fn imex_node() -> Option<(String, DeviceNumber)> {
    let text = fs::read_to_string(format!("{PROC}/capabilities/fabric-imex-mgmt")).ok()?;
    let minor =
        text.lines().find_map(|line| line.strip_prefix("DeviceFileMinor:")?.trim().parse().ok())?;
    Some((
        format!("nvidia-caps/nvidia-cap{minor}"),
        DeviceNumber { major: major_of("nvidia-caps")?, minor },
    ))
}

/// The host's minor for each of a snapshot's GPUs.
pub(crate) fn minors(snapshot: &Snapshot) -> Result<Vec<u32>> {
    let minor = |gpu: &topology::Gpu| {
        let minor = gpu.minor.map(|minor| minor.0);
        minor.with_context(|| format!("NVIDIA's driver does not serve the GPU {}", gpu.bus_id))
    };
    snapshot.gpus().iter().map(minor).collect()
}

/// Opens GPUs, and asks the driver for its other names for them. Those hold, and the driver lets a
/// process use the GPUs, for as long as that process has the files.
pub(crate) fn open_gpus(abi: &Abi, minors: &[u32]) -> Result<(Vec<Gpu>, Vec<OwnedFd>)> {
    // The host makes its own nodes only once something has used the driver.
    let nodes = Detached::tmpfs()?;
    let open = |name: &str, number| {
        make_node(&nodes, name, number)?;
        openat(&nodes, name, OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())
            .with_context(|| format!("cannot open the real /dev/{name}"))
    };
    let control = open("nvidiactl", CONTROL)?;
    let files = minors.iter().map(|&minor| open(&format!("nvidia{minor}"), gpu_number(minor)));
    let files = files.collect::<Result<_>>()?;
    let gpus = abi.survey(minors, |call| {
        crate::worker::run(call, control.as_fd()).map(drop).map_err(|errno| errno.to_string())
    });
    Ok((gpus.map_err(|cause| anyhow!("cannot ask NVIDIA's driver for its GPUs: {cause}"))?, files))
}

#[test]
fn both_modules_give_their_version() {
    let parse =
        |text| Module::parse(text).map(|module| (module.version.to_string(), module.is_open));
    let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.144  Release Build\n";
    let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 2023\n";
    assert_eq!(parse(open), Some(("570.144".to_owned(), true)));
    assert_eq!(parse(closed), Some(("535.104.05".to_owned(), false)));
    assert_eq!(parse("NVRM version:\nGCC version:  gcc version 12.2.0\n"), None);
}
