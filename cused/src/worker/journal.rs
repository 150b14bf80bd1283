//! What becomes of each request, for the log, the trace and the audit.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use service::lock;
use service::metrics::Latency;

use super::audit::Audit;
use crate::families::{Entry, Fate};
use crate::lease::Lease;
use crate::transport::{Refusal, Reply, Request};

/// Each different denial is logged once, up to this many, so that no lease can fill the log.
const MAX_LOGGED: usize = 256;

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
    /// `nvidia_driver` is for the trace's header.
    pub(crate) fn new(
        lease: &Lease,
        nvidia_driver: Option<String>,
        trace: Option<&Path>,
        audit: bool,
    ) -> Result<Self> {
        let header = TraceHeader {
            format: "gpugate-trace",
            version: 1,
            capabilities: lease.policy.granted.to_string(),
            nvidia_driver,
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

    /// `reply` is what the caller gets, so that no request that fails is traced as a success.
    pub(super) fn record(&self, request: &Request<'_>, entry: &Entry<'_>, reply: Reply) {
        let (Entry { name, needs, fate }, device) = (entry, &request.device.path);
        let count = match fate {
            Fate::Denied(_) | Fate::DeniedQuietly(_) => &self.counts.denied,
            Fate::InCaller => &self.counts.in_caller,
            Fate::Forwarded(_) => &self.counts.forwarded,
        };
        count.fetch_add(1, Ordering::Relaxed);
        match fate {
            Fate::Denied(why) => self.log_denial(format_args!("{name} on /dev/{device}"), why),
            Fate::DeniedQuietly(why) => tracing::debug!("denied {name} on /dev/{device}: {why}"),
            Fate::InCaller | Fate::Forwarded(_) => {
                tracing::debug!("allowed {name} on /dev/{device}")
            }
        }
        if let Some(audit) = self.audit.as_ref().filter(|_| !matches!(fate, Fate::DeniedQuietly(_)))
        {
            lock(audit).note(name, needs);
        }
        self.trace(|| {
            let thread = request.caller.id();
            let line = TraceLine { thread, device, request: name, ..TraceLine::default() };
            let errno =
                if let Reply::Fail(errno) = reply { Some(format!("{errno:?}")) } else { None };
            match fate {
                Fate::Denied(why) | Fate::DeniedQuietly(why) => {
                    TraceLine { verdict: "denied", why: Some(why), ..line }
                }
                Fate::InCaller => TraceLine { verdict: "in-caller", errno, ..line },
                Fate::Forwarded(status) => {
                    let status = status.filter(|_| errno.is_none()).map(|it| format!("{it:#x}"));
                    TraceLine { verdict: "forwarded", errno, status, ..line }
                }
            }
        });
    }

    pub(super) fn record_refusal(&self, refusal: &Refusal<'_>) {
        let &Refusal { caller, device, call, why } = refusal;
        match device {
            Some(device) => self.log_denial(format_args!("{call} on /dev/{}", device.path), why),
            None => self.log_denial(call, why),
        }
        self.trace(|| TraceLine {
            thread: caller.id(),
            device: device.map_or("", |device| &device.path),
            request: call,
            verdict: "denied",
            why: Some(why),
            ..TraceLine::default()
        });
    }

    fn trace<'a>(&self, line: impl FnOnce() -> TraceLine<'a>) {
        let Some(mut trace) = self.trace.as_ref().map(lock) else { return };
        if let Some(Err(error)) = trace.as_ref().map(|file| write_line(file, &line())) {
            tracing::warn!("the trace ends here: {error}");
            *trace = None;
        }
    }

    fn log_denial(&self, request: impl Display, why: impl Display) {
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

    /// Reports the audit, once the command has ended.
    pub(super) fn close(&self) {
        for line in self.audit.iter().flat_map(|audit| lock(audit).report()) {
            // The audit was asked for, so no log level hides it.
            let _ = writeln!(std::io::stderr(), "cused: audit: {line}");
        }
    }
}
