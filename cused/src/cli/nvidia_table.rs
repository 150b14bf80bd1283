//! `cused nvidia-table`: a table for a driver that is newer than this release.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capabilities::nvidia::{Abi, Table, Version};
use clap::{Args, value_parser};
use tablegen::Store;

use crate::families::nvidia::Module;

#[derive(Args)]
pub(crate) struct Options {
    /// The source of NVIDIA's open-gpu-kernel-modules, in the driver's exact version
    #[arg(required_unless_present = "fetch", value_name = "SOURCE")]
    #[arg(conflicts_with_all = ["fetch", "mirror", "timeout"])]
    sources: Vec<PathBuf>,
    /// Download the source of VERSION, or of the loaded driver, instead
    #[arg(long, value_name = "VERSION")]
    fetch: Option<Option<Version>>,
    /// Where --fetch finds VERSION.tar.gz
    #[arg(long, value_name = "URL", default_value = tablegen::DEFAULT_MIRROR)]
    mirror: String,
    /// How long the download may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
    /// The directory for the table
    #[arg(short, long, value_name = "DIR", default_value = tablegen::DEFAULT_DIR)]
    output: PathBuf,
}

pub(crate) fn make(options: &Options) -> Result<u8> {
    // This command is the cure for a damaged table, so none may stop it.
    let (mut store, damaged) = Store::open_usable(&options.output);
    damaged.iter().for_each(|error| tracing::warn!("{error:#}"));
    if let Some(version) = &options.fetch {
        let loaded = || Module::loaded().map(|module| module.version);
        let version = version.clone().map_or_else(loaded, Ok).context("--fetch needs a VERSION")?;
        let timeout = Duration::from_secs(options.timeout.into());
        let table = tablegen::fetch(&version, &options.mirror, timeout)?;
        add(&mut store, &table).with_context(|| version.to_string())?;
    }
    for source in &options.sources {
        let table = tablegen::generate(source)?;
        add(&mut store, &table).with_context(|| source.display().to_string())?;
    }
    Ok(0)
}

/// Keeps a table, and prints how it differs from the nearest one.
fn add(store: &mut Store, table: &Table) -> Result<()> {
    let abi = Abi::new(table.clone())
        .map_err(|cause| anyhow!("this driver needs a newer gpugate, as {cause}"))?;
    let version = &table.drivers[0];
    let nearest = store.nearest(version);
    let mut out = std::io::stdout().lock();
    writeln!(out, "{version}: wrote {}", store.add(table)?.display())?;
    if let Some(old) = nearest {
        let changes = tablegen::changes(&old.table, table);
        let verb = if changes.is_empty() { "nothing has changed" } else { "changed" };
        writeln!(out, "{verb} since {}", old.version)?;
        changes.iter().try_for_each(|change| writeln!(out, "  {change}"))?;
    }
    for (request, cause) in abi.withheld() {
        writeln!(out, "{request} will be denied: {cause}")?;
    }
    Ok(())
}
