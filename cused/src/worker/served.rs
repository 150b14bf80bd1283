//! A worker of `cused serve`, which outlives its supervisor.
//!
//! ```text
//! supervisor: Order ->        <- Report        "go" ->        then any supervisor: Request ->
//! ```
//!
//! Without the "go" it ends, so a supervisor that dies early leaves no worker that nobody knows of.

use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{Context, Result};
use capabilities::Policy;
use serde::{Deserialize, Serialize};
use service::{Name, control, wire};
use topology::{DeviceNumber, Selection};

use super::Journal;
use super::confine::Role;
use super::files::RealFiles;
use super::listener::Listener;
use crate::checkpoint::Names;
use crate::cuse::Numbering;
use crate::grant::{self, Holdings};
use crate::lease::Lease;
use crate::nvidia::TableOptions;
use crate::seccomp_profile::{self, Cube};

/// It comes with the worker's control socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) name: Name,
    pub(crate) gpus: Vec<String>,
    pub(crate) nics: Vec<String>,
    /// As the operator has named them.
    pub(crate) capabilities: String,
    pub(crate) allow_unsealed: bool,
    pub(crate) tables: TableOptions,
    pub(crate) numbering: Numbering,
}

/// Paths are below `/dev`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// By bus id.
    pub(crate) gpus: Vec<String>,
    /// By ibdev.
    pub(crate) nics: Vec<String>,
    pub(crate) granted: String,
    pub(crate) filtered: Vec<(String, DeviceNumber)>,
    pub(crate) passed_through: Vec<(String, DeviceNumber)>,
    pub(crate) shown: Vec<(String, DeviceNumber)>,
    /// The ioctls that no container of the lease may make unseen.
    pub(crate) trapped: Vec<Cube>,
    pub(crate) snapshot: String,
}

/// Later supervisors ask these of workers of earlier releases, so none may change.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub(crate) enum Request {
    /// With a container's listener.
    Listen,
    /// For its `Counts`.
    Counts,
}

fn prepare(order: Order) -> Result<(Lease, Holdings, Report)> {
    crate::cuse::open_channel()?;
    let selection = Selection::default().gpus(&order.gpus).nics(&order.nics);
    let mut machine = topology::capture(Path::new("/sys"), &selection)?;
    machine.hide_peermem();
    machine.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (has_gpu, has_nic) = (!order.gpus.is_empty(), !order.nics.is_empty());
    let named = order.capabilities.parse().map_err(anyhow::Error::msg)?;
    let mut policy = Policy::new(grant::capabilities(named, "", has_gpu, has_nic)?);
    policy.allow_unsealed = order.allow_unsealed;
    let snapshot = &mut machine.snapshot;
    let (lease, holdings) =
        grant::grant(snapshot, policy, &order.tables, &Names::default(), order.numbering)?;
    let report = Report {
        gpus: snapshot.gpus().iter().map(|gpu| gpu.bus_id.to_string()).collect(),
        nics: snapshot.ibdevs().map(str::to_owned).collect(),
        granted: policy.granted.to_string(),
        filtered: lease.devices.iter().map(|device| (device.path.clone(), device.node)).collect(),
        passed_through: lease.passed_through.clone(),
        shown: lease.shown.clone(),
        trapped: seccomp_profile::trapped(lease.gpus.iter().map(|gpus| gpus.filter.abi())),
        snapshot: snapshot.to_yaml()?,
    };
    Ok((lease, holdings, report))
}

pub(crate) fn serve() -> Result<u8> {
    let parent = service::parent()?;
    let (order, mut fds) = wire::receive::<Order>(&parent)?.context("no order came")?;
    let socket = UnixListener::from(fds.pop().context("no socket came")?);
    launch::logging::name_subject(format!("lease {}", order.name));
    let refuse = |error: anyhow::Error| {
        wire::send(&parent, &Err::<Report, _>(format!("{error:#}")), &[]).map(|()| 1)
    };
    let (lease, holdings, report) = match prepare(order) {
        Ok(prepared) => prepared,
        Err(error) => return refuse(error),
    };
    // The porter ends with this process, and so is never waited for.
    let (files, _porter) = match RealFiles::new(&lease) {
        Ok(opened) => opened,
        Err(error) => return refuse(error),
    };
    wire::send(&parent, &Ok::<_, String>(report), &[])?;
    if !matches!(wire::receive::<String>(&parent), Ok(Some(_))) {
        return Ok(1);
    }

    let journal = Journal::new(&lease, None, false)?;
    super::serve(&lease, &holdings, files, journal, Role::Served, |journal, listen| {
        control::serve_in_turn(&socket, |request, mut fds| match request {
            Request::Listen => {
                listen(Listener::new(fds.pop().context("no listener came")?))?;
                Ok(serde_json::Value::Null)
            }
            Request::Counts => Ok(serde_json::to_value(&journal.counts)?),
        })
    })
}
