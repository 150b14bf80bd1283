//! `cused doctor`: what this host lacks, and what is lost without it.

mod bug_report;
mod container;
mod host;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde::de::DeserializeOwned;
use service::config::{Config, DEFAULT_FILE};
use service::control::cused::{LeaseReply, LeaseRequest};
use service::control::sysfsd::{DevicesReply, ViewRequest};
use service::control::{self, cused, sysfsd};
use service::xids;

use crate::families::{Diagnosis, TableOptions};

/// A daemon that is restarting takes less.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    tables: TableOptions,
    /// The services' configuration, in place of /etc/gpugate/config.yaml. Without either, they are not checked
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also write the findings, the configuration, the leases, the logs and a snapshot to this .tar.gz
    #[arg(long, value_name = "FILE")]
    bug_report: Option<PathBuf>,
}

/// Gives 1 if a check has failed.
pub(crate) fn run(options: &Options) -> Result<u8> {
    let report = &mut Diagnosis::default();
    let usual = Some(Path::new(DEFAULT_FILE)).filter(|file| file.is_symlink() || file.exists());
    let file = options.config.as_deref().or(usual);
    let config = file.and_then(|file| report.need("the configuration", Config::load(Some(file))));
    let served = config.as_ref().map(TableOptions::of);
    let tables = served.as_ref().filter(|_| options.tables.are_the_defaults());
    let snapshot = host::examine(tables.unwrap_or(&options.tables), config.as_ref(), report);

    let mut leases = None;
    if let Some(config) = config.as_ref().filter(|_| launch::privileges::is_root()) {
        leases = examine_services(config, report);
        if let Some(snapshot) = snapshot.as_ref().filter(|_| leases.is_some()) {
            container::try_one(config, snapshot, report);
        }
    }
    if let Some(output) = &options.bug_report {
        bug_report::write(output, &report.text(), file, leases.as_deref(), snapshot.as_ref())?;
        report.say(
            "note",
            &format!(
                "{} names this node's devices and jobs; read it before you publish it",
                output.display()
            ),
        );
    }
    Ok(report.has_failed.into())
}

fn ask<T: DeserializeOwned>(
    config: &Config,
    socket: &str,
    request: &impl serde::Serialize,
) -> Result<T> {
    control::call_within(DAEMON_TIMEOUT, &config.run_dir.join(socket), request, &[])
}

/// Gives the leases, if cused serves.
fn examine_services(config: &Config, report: &mut Diagnosis) -> Option<Vec<LeaseReply>> {
    let devices = ask::<DevicesReply>(config, sysfsd::SOCKET, &ViewRequest::Devices {});
    for gpu in report.need("sysfsd serve", devices).into_iter().flat_map(|it| it.devices.gpus) {
        xids::fault(config, &gpu.name).inspect(|fault| report.fail(fault));
    }
    if config.kubernetes.sysfsd_only {
        return None;
    }
    let leases = ask::<Vec<LeaseReply>>(config, cused::SOCKET, &LeaseRequest::List {});
    let leases = report.need("cused serve", leases)?;
    for LeaseReply { lease, faults, .. } in &leases {
        faults
            .iter()
            .for_each(|fault| report.fail(&format!("lease {}: {}", lease.name, fault.cause)));
    }
    Some(leases)
}
