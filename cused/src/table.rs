//! `cused nvidia-table`: a table for a driver that is newer than this release.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use capabilities::nvidia::Abi;
use clap::Args;
use tablegen::Store;

#[derive(Args)]
pub(crate) struct Options {
    /// The source of NVIDIA's open-gpu-kernel-modules, in the driver's exact version
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The directory for the table
    #[arg(short, long, value_name = "DIR", default_value = tablegen::DEFAULT_DIR)]
    output: PathBuf,
}

pub(crate) fn make(options: &Options) -> Result<u8> {
    let mut store = Store::open(&options.output)?;
    let mut out = std::io::stdout().lock();
    for source in &options.sources {
        let table = tablegen::generate(source)?;
        let abi = Abi::new(table.clone()).map_err(|cause| {
            anyhow!("{}: this driver needs a newer gpugate, as {cause}", source.display())
        })?;
        let version = &table.drivers[0];
        let nearest = store.nearest(version);
        writeln!(out, "{version}: wrote {}", store.add(&table)?.display())?;
        if let Some(old) = nearest {
            let changes = tablegen::changes(&old.table, &table);
            let verb = if changes.is_empty() { "nothing has changed" } else { "changed" };
            writeln!(out, "{verb} since {}", old.version)?;
            changes.iter().try_for_each(|change| writeln!(out, "  {change}"))?;
        }
        for (request, cause) in abi.withheld() {
            writeln!(out, "{request} will be denied: {cause}")?;
        }
    }
    Ok(0)
}
