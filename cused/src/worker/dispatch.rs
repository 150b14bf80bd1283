//! The one way from a request to its verdict, for both transports and every driver.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use capabilities::{Capabilities, Ioctl, Verdict};
use nix::errno::Errno;

use super::caller::Caller;
use crate::lease::{Device, Lease};

/// Each different denial is logged once, up to this many, so that no lease can fill the log.
const MAX_LOGGED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Cuse,
    Seccomp,
}

/// What a transport is to do with a request.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Fail(Errno),
    /// Let the caller's own thread run it on the real file. Never for CUSE, which cannot.
    Continue,
}

pub(super) struct Dispatcher {
    capabilities: Capabilities,
    logged: Mutex<HashSet<String>>,
}

impl Dispatcher {
    pub(super) fn new(lease: &Lease) -> Self {
        Self { capabilities: lease.capabilities, logged: Mutex::default() }
    }

    pub(super) fn dispatch(
        &self,
        transport: Transport,
        device: &Device,
        caller: Caller,
        ioctl: Ioctl,
    ) -> Outcome {
        let decision = device.driver.decide(self.capabilities, ioctl, &caller);
        let request = format_args!("{} on /dev/{}", decision.request, device.path);
        match decision.verdict {
            Verdict::InCaller if transport == Transport::Seccomp => {
                tracing::debug!("allowed {request}");
                Outcome::Continue
            }
            Verdict::InCaller => {
                self.log_denial(
                    request,
                    "it must run in the caller, and the container lacks gpugate's seccomp profile",
                );
                Outcome::Fail(Errno::EPERM)
            }
            Verdict::Deny(denial) => {
                self.log_denial(request, denial);
                Outcome::Fail(Errno::from_raw(denial.errno()))
            }
        }
    }

    pub(super) fn log_denial(&self, request: impl Display, why: impl Display) {
        let line = format!("denied {request}: {why}");
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        if logged.len() == MAX_LOGGED || !logged.insert(line.clone()) {
            return tracing::debug!("{line}");
        }
        tracing::warn!("{line}");
        if logged.len() == MAX_LOGGED {
            tracing::warn!("further denials are logged only with GPUGATE_LOG=debug");
        }
    }
}
