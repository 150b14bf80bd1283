//! `sysfsd diff`: the differences between two machines.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::source::{Changes, SOURCE_HELP};
use crate::report;

#[derive(Args)]
pub(super) struct Options {
    #[arg(help = SOURCE_HELP)]
    before: PathBuf,
    /// The same, for the other machine
    after: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Compare UUIDs and GUIDs too, which differ between any two nodes
    #[arg(long)]
    identities: bool,
    /// Compare every PCI function, not only GPUs, NICs and their switches
    #[arg(long)]
    all_pci: bool,
}

pub(super) fn diff(options: &Options) -> Result<u8> {
    let Options { before, after, json, identities, all_pci } = options;
    let load = |source: &Path| {
        let snapshot = Changes::none(*all_pci).examine(source)?.snapshot;
        for what in snapshot.assumed() {
            tracing::info!("{}: assumed: {what}", source.display());
        }
        anyhow::Ok(snapshot)
    };
    let changes = topology::diff(&load(before)?, &load(after)?, *all_pci, *identities);
    let text = if *json { report::json(&changes)? } else { report::findings::changes(&changes) };
    report::print(&text).map(|()| u8::from(!changes.is_empty()))
}
