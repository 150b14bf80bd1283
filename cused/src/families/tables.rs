//! The tables of a driver whose structs change with its version, as NVIDIA's do.

use std::path::{Path, PathBuf};

use anyhow::Result;
use capabilities::nvidia::{Abi, Version};
use clap::Args;
use serde::{Deserialize, Serialize};
use service::config::Config;
use tablegen::{Choice, Store, Unlisted};

/// Which table a driver gets.
#[derive(Args, Serialize, Deserialize)]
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
    /// One damaged file must not stop a node's leases. The daemon logs the damage.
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

    /// Whether no flag has been given.
    pub(crate) fn are_the_defaults(&self) -> bool {
        self.nvidia_tables == Path::new(tablegen::DEFAULT_DIR)
            && !(self.require_listed_driver || self.allow_unlisted_driver)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.nvidia_tables
    }

    /// Every driver that has a table, leaving out damaged ones.
    pub(crate) fn usable(&self) -> Result<Vec<Abi>> {
        Store::open_usable(self.dir()).0.all().iter().map(Choice::abi).collect()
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
