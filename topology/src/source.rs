//! Tells sources apart by their content, and loads them.

use std::path::Path;

use crate::error::{Error, Result, bail};
use crate::host::{Host, LiveSysfs};
use crate::inventory::Inventory;
use crate::selection::Selection;
use crate::snapshot::{self, Snapshot};
use crate::yaml::{self, Header};
use crate::{closure, description, mend, nvidia};

const PRESETS: &[(&str, &str)] = &[("hgx-h100", include_str!("../presets/hgx-h100.yaml"))];

/// The selected part of a source.
#[derive(Debug)]
#[non_exhaustive]
pub struct Machine {
    /// The closure of the selected devices.
    pub snapshot: Snapshot,
    /// The source itself, if it is a kernel's sysfs.
    pub live: Option<LiveSysfs>,
    /// What was left out of the source, and what in it will mislead NCCL.
    pub warnings: Vec<String>,
}

/// Loads a preset by its name, or a live sysfs, a dump, a snapshot or a description by its path.
pub fn load(source: &Path, selection: &Selection) -> Result<Machine> {
    let text = match PRESETS.iter().find(|preset| source.as_os_str() == preset.0) {
        Some(preset) => Ok(preset.1.to_owned()),
        None if source.is_dir() => return capture(source, selection),
        None if source.try_exists().is_ok_and(|exists| !exists) => {
            let presets: Vec<&str> = PRESETS.iter().map(|preset| preset.0).collect();
            Err(Error::new(format!(
                "is no file, directory or preset; the presets are: {}",
                presets.join(", ")
            )))
        }
        None => yaml::read(source),
    };
    let snapshot = text.and_then(|text| parse(&text)?.select(selection));
    let snapshot = snapshot.map_err(|error| error.in_file(source))?;
    Ok(Machine { warnings: snapshot.warnings(), snapshot, live: None })
}

fn parse(text: &str) -> Result<Snapshot> {
    let (snapshot, description) = (&snapshot::file::FORMAT, &description::FORMAT);
    let expected = format!(
        "a snapshot starts with `format: {}`, and a description with `format: {}`",
        snapshot.name, description.name
    );
    if text.trim().is_empty() {
        bail!("is empty; {expected}");
    }
    let header = Header::of(text)
        .map_err(|error| Error::new(format!("is not a machine ({error}); {expected}")))?;
    match header.format.as_deref() {
        Some(name) if name == snapshot.name => {
            header.check_version(snapshot).and_then(|()| snapshot::file::parse(text))
        }
        Some(name) if name == description.name => {
            header.check_version(description).and_then(|()| description::parse(text))
        }
        _ => bail!("is not a machine; {expected}"),
    }
}

/// Takes the closure of the selected devices from a live sysfs or a dump. It needs no privilege.
pub fn capture(sys_root: &Path, selection: &Selection) -> Result<Machine> {
    let host = Host::open(sys_root)?;
    let snapshot = take(&host, selection).map_err(|error| error.in_file(sys_root))?;
    let warnings = [host.take_warnings(), snapshot.warnings()].concat();
    Ok(Machine { snapshot, live: host.into_live(), warnings })
}

fn take(host: &Host, selection: &Selection) -> Result<Snapshot> {
    let inventory = Inventory::take(host)?;
    let gpus = nvidia::gpus(host, &inventory);
    let grant = selection.resolve(host, &inventory, &gpus)?;
    let mut sys = closure::take(host, &inventory, &grant)?;
    if !host.is_live() {
        host.check_farms()?;
        mend::tree(&mut sys)?;
    }
    let snapshot = Snapshot::new(sys, &gpus)?;

    for &gpu in &grant.gpus {
        nvidia::check_node(host, gpu)?;
    }
    for device in snapshot.verbs_devices() {
        if let Some(number) = device.number {
            host.check_node(
                &format!("infiniband/{}", device.name),
                number,
                "its `dev` file in sysfs",
            )?;
        }
    }
    Ok(snapshot)
}
