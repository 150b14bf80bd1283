//! `sysfsd show`: a machine's PCI tree and paths, as text, JSON or a picture.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use topology::survey::Survey;

use super::source::{self, Changes};
use crate::report;
use crate::report::svg::Overlay;

#[derive(Args)]
pub(super) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a picture
    #[arg(long, conflicts_with = "json")]
    svg: bool,
    /// Write to a file; a name that ends in .json or .svg picks the form
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
}

pub(super) fn show(source: &Path, changes: &Changes, options: &Options) -> Result<u8> {
    let Options { json, svg, output } = options;
    let machine = changes.examine(source)?;
    source::log_warnings(&machine);
    let survey = Survey::of(&machine.snapshot, changes.devices.all_pci);
    let ending = output.extension().filter(|_| !json && !svg);
    let ends_in = |end: &str| ending.is_some_and(|it| it.eq_ignore_ascii_case(end));
    ensure!(
        !["png", "jpg", "jpeg", "gif", "webp", "pdf"].into_iter().any(ends_in),
        "{}: the only picture that sysfsd draws is SVG; end the name in .svg, and convert that \
         with a tool such as rsvg-convert",
        output.display()
    );
    let title = source.file_name().unwrap_or(source.as_os_str()).to_string_lossy();
    let show =
        |out: &mut report::Stream<'_>| match (*json || ends_in("json"), *svg || ends_in("svg")) {
            (true, _) => out.json(&survey),
            (_, true) => {
                let overlay = Overlay { findings: &machine.check(&survey), rings: &[] };
                report::svg::draw(&title, &survey, overlay, out)
            }
            _ => report::machine::describe(&title, &survey, out),
        };
    report::stream(output, show).map(|()| 0)
}
