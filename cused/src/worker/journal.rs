//! What becomes of each request, for the log, the trace and the audit.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use capabilities::Capability;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use service::metrics::Latency;

use super::audit::Audit;
use super::lock;
use super::request::Request;
use crate::lease::Lease;

/// Each different denial is logged once, up to this many, so that no lease can fill the log.
const MAX_LOGGED: usize = 256;

pub(super) enum Fate {
    Denied(String),
    /// Denied, but libraries then ask again in another form.
    TurnedAway(String),
    InCaller,
    /// With the ioctl's result, and the driver's status.
    Forwarded(Result<i32, Errno>, Option<u32>),
}

pub(super) struct Entry<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) name: &'a str,
    /// Any one of these allows it.
    pub(super) needs: &'static [Capability],
    pub(super) fate: Fate,
}

#[derive(Serialize)]
struct TraceHeader {
    format: &'static str,
    version: u32,
    capabilities: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    nvidia_driver: Option<String>,
}

#[derive(Default, Serialize)]
struct TraceLine<'a> {
    thread: i32,
    device: &'a str,
    request: &'a str,
    verdict: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<String>,
}

/// For the metrics.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) denied: AtomicU64,
    pub(crate) in_caller: AtomicU64,
    pub(crate) forwarded: AtomicU64,
    pub(crate) latency: Latency,
}

pub(crate) struct Journal {
    pub(super) counts: Counts,
    logged: Mutex<HashSet<String>>,
    trace: Option<Mutex<Option<File>>>,
    audit: Option<Mutex<Audit>>,
}

/// One write, so that a reader never finds half a line.
fn write_line(mut file: &File, line: &impl Serialize) -> Result<()> {
    Ok(file.write_all((serde_json::to_string(line)? + "\n").as_bytes())?)
}

impl Journal {
    pub(crate) fn new(lease: &Lease, trace: Option<&Path>, audit: bool) -> Result<Self> {
        let header = TraceHeader {
            format: "gpugate-trace",
            version: 1,
            capabilities: lease.policy.granted.to_string(),
            nvidia_driver: lease.gpus.as_ref().map(|gpus| gpus.driver.to_string()),
        };
        let start = |path: &Path| {
            let started = File::create(path)
                .map_err(Into::into)
                .and_then(|file| write_line(&file, &header).map(|()| Mutex::new(Some(file))));
            started.with_context(|| format!("cannot write the trace to {}", path.display()))
        };
        Ok(Self {
            counts: Counts::default(),
            logged: Mutex::default(),
            trace: trace.map(start).transpose()?,
            audit: audit.then(|| Mutex::new(Audit::new(lease.policy.granted))),
        })
    }

    pub(super) fn audits(&self) -> bool {
        self.audit.is_some()
    }

    pub(super) fn record(&self, entry: &Entry<'_>) {
        let Entry { request, name, needs, fate } = entry;
        let device = &request.device.path;
        let mut line = TraceLine {
            thread: request.caller.id(),
            device,
            request: name,
            ..TraceLine::default()
        };
        let count = match fate {
            Fate::Denied(_) | Fate::TurnedAway(_) => &self.counts.denied,
            Fate::InCaller => &self.counts.in_caller,
            Fate::Forwarded(..) => &self.counts.forwarded,
        };
        count.fetch_add(1, Ordering::Relaxed);
        match fate {
            Fate::Denied(why) => self.log_denial(format_args!("{name} on /dev/{device}"), why),
            Fate::TurnedAway(why) => tracing::debug!("denied {name} on /dev/{device}: {why}"),
            Fate::InCaller | Fate::Forwarded(..) => {
                tracing::debug!("allowed {name} on /dev/{device}")
            }
        }
        if let Some(audit) = self.audit.as_ref().filter(|_| !matches!(fate, Fate::TurnedAway(_))) {
            lock(audit).note(name, needs);
        }
        let Some(mut trace) = self.trace.as_ref().map(lock) else { return };
        match fate {
            Fate::Denied(why) | Fate::TurnedAway(why) => {
                (line.verdict, line.why) = ("denied", Some(why.as_str()))
            }
            Fate::InCaller => line.verdict = "in-caller",
            Fate::Forwarded(result, status) => {
                line.verdict = "forwarded";
                line.errno = result.err().map(|errno| format!("{errno:?}"));
                line.status =
                    status.filter(|_| result.is_ok()).map(|status| format!("{status:#x}"));
            }
        }
        if let Some(Err(error)) = trace.as_ref().map(|file| write_line(file, &line)) {
            tracing::warn!("the trace ends here: {error}");
            *trace = None;
        }
    }

    pub(super) fn log_denial(&self, request: impl Display, why: impl Display) {
        let line = format!("denied {request}: {why}");
        let mut logged = lock(&self.logged);
        if logged.len() == MAX_LOGGED || !logged.insert(line.clone()) {
            return tracing::debug!("{line}");
        }
        tracing::warn!("{line}");
        if logged.len() == MAX_LOGGED {
            tracing::warn!("further denials are logged only with GPUGATE_LOG=debug");
        }
    }

    /// Once the command has ended.
    pub(super) fn close(&self) {
        for line in self.audit.iter().flat_map(|audit| lock(audit).report()) {
            // It was asked for, so no log level hides it.
            let _ = writeln!(std::io::stderr(), "cused: audit: {line}");
        }
    }
}
