//! A worker of `cused serve`, which outlives its supervisor.
//!
//! ```text
//! supervisor: Order ->        <- Report        "go" ->        then any supervisor: WorkerRequest ->
//! ```
//!
//! Without the "go" the worker ends, so a supervisor that dies early leaves no worker that nobody knows of.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use capabilities::{Isolation, Policy};
use serde::{Deserialize, Serialize};
use service::control::ErrorCode;
use service::{Name, control, lock, wire};
use topology::NicIdentity;
use topology::remap::Manifest;

use super::confine::Role;
use super::journal::Journal;
use super::serve::Prepared;
use crate::families::{self, GrantOptions, Helper, HelperOrder, Holdings, NamedGpus, TableOptions};
use crate::lease::window::FilterFacts;
use crate::lease::{ContainerSpec, Lease, SavedNames, grant_capabilities};
use crate::transport::cuse::{self, Numbering};

/// An order comes with the worker's control socket.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) name: Name,
    pub(crate) gpus: Vec<String>,
    pub(crate) imex_channel: Option<u32>,
    pub(crate) nics: Vec<String>,
    /// As the operator has named them.
    pub(crate) capabilities: String,
    pub(crate) allow_unsealed: bool,
    pub(crate) isolation: Isolation,
    pub(crate) withhold_rdma_cm: bool,
    pub(crate) tables: TableOptions,
    pub(crate) numbering: Numbering,
    /// The text of the lease's own manifest, if its devices are not to have the host's names.
    pub(crate) names: Option<String>,
}

/// What a worker has made of its order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) nics: Vec<NicIdentity>,
    pub(crate) granted: String,
    pub(crate) container: ContainerSpec,
    pub(crate) snapshot: String,
    pub(crate) manifest: String,
    /// Each with its pid.
    pub(crate) helpers: Vec<(i32, HelperOrder)>,
}

/// A worker's first message.
pub(crate) type Started = Result<Report, (ErrorCode, String)>;

/// Later supervisors ask these of workers of earlier releases, so none may change.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub(crate) enum WorkerRequest {
    /// With a container's listener. A worker or a supervisor that knows no facts leaves them out.
    Listen(FilterFacts),
    /// For the worker's `Counts`.
    Counts,
    /// With the socket of a new helper, in the place of the one that has this command.
    Helper { name: String },
}

fn grant(order: Order) -> Result<(Lease, Holdings, Report)> {
    cuse::open_channel()?;
    let gpus = NamedGpus::find(&order.gpus, &order.tables)?;
    let selection = gpus.selection().nics(&order.nics);
    let mut machine = topology::capture(Path::new("/sys"), &selection)?;
    if order.withhold_rdma_cm {
        machine.hide_rdma_cm();
    }
    let (has_gpu, has_nic) = (!order.gpus.is_empty(), !order.nics.is_empty());
    let named = order.capabilities.parse().map_err(anyhow::Error::msg)?;
    let mut policy = Policy::new(grant_capabilities(named, "", has_gpu, has_nic)?);
    policy.isolation = order.isolation;
    policy.allow_unsealed = order.allow_unsealed;
    let own = order.names.as_deref().map(Manifest::from_json).transpose()?;
    let names = own.map(|own| SavedNames::renew(&own, &mut machine.snapshot)).unwrap_or_default();
    let options = GrantOptions {
        policy,
        tables: &order.tables,
        gpus: &gpus,
        imex_channel: order.imex_channel,
        names: &names,
        numbering: order.numbering,
        nvidia_without_gpu: false,
    };
    let granted = families::grant(&mut machine, options);
    machine.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (lease, holdings) = granted?;
    let listed = |it: &Helper| (it.process.id().cast_signed(), it.order.clone());
    let report = Report {
        nics: machine.snapshot.nic_identities(),
        granted: lease.policy.granted.to_string(),
        container: lease.container.clone(),
        snapshot: machine.snapshot.to_yaml()?,
        manifest: families::manifest_of(&lease, &holdings, &machine.snapshot)?.to_json()?,
        helpers: holdings.helpers.iter().map(listed).collect(),
    };
    Ok((lease, holdings, report))
}

pub(crate) fn serve() -> Result<u8> {
    let parent = service::parent()?;
    let (order, mut fds) = wire::receive::<Order>(&parent)?.context("no order came")?;
    let socket = UnixListener::from(fds.pop().context("no socket came")?);
    launch::logging::name_subject(format!("lease {}", order.name));
    let refuse = |error: anyhow::Error| {
        let refusal: Started = Err((ErrorCode::of(&error), format!("{error:#}")));
        wire::send(&parent, &refusal, &[]).map(|()| 1)
    };
    let (lease, holdings, report) = match grant(order) {
        Ok(granted) => granted,
        Err(error) => return refuse(error),
    };
    let (prepared, helpers) = match Prepared::new(&lease, holdings) {
        Ok(prepared) => prepared,
        Err(error) => return refuse(error),
    };
    wire::send(&parent, &Started::Ok(report), &[])?;
    if !matches!(wire::receive::<String>(&parent), Ok(Some(_))) {
        return Ok(1);
    }

    let helpers = Mutex::new(helpers);
    prepared.serve(Journal::new(&lease, None, None, false)?, Role::Served, |journal, listen| {
        control::serve_in_turn(&socket, |request, mut fds| match request {
            WorkerRequest::Listen(facts) => {
                listen(fds.pop().context("no listener came")?, facts)?;
                Ok(serde_json::Value::Null)
            }
            WorkerRequest::Counts => Ok(serde_json::to_value(&journal.counts)?),
            WorkerRequest::Helper { name } => {
                let mut helpers = lock(&helpers);
                let old = helpers.iter_mut().find(|helper| helper.order.command == name);
                let old = old.context("the worker has no such helper")?;
                *lock(&old.socket) = fds.pop().context("no socket came")?.into();
                // The first helper is this process's child, and would stay a zombie.
                let _ = old.process.try_wait();
                Ok(serde_json::Value::Null)
            }
        })
    })
}
