//! The one way from a request to its verdict, for both transports and every driver.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use capabilities::{Denial, Ioctl, Policy, Verdict};
use nix::errno::Errno;

use super::caller::Caller;
use super::seals::Seals;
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
    policy: Policy,
    seals: Seals,
    logged: Mutex<HashSet<String>>,
}

impl Dispatcher {
    pub(super) fn new(lease: &Lease) -> Result<Self> {
        Ok(Self { policy: lease.policy, seals: Seals::new()?, logged: Mutex::default() })
    }

    pub(super) fn dispatch(
        &self,
        transport: Transport,
        device: &Device,
        caller: Caller,
        ioctl: Ioctl,
    ) -> Outcome {
        let policy = match transport {
            Transport::Seccomp => self.policy,
            // Nothing runs in the caller, so a seal would cure no denial.
            Transport::Cuse => self.policy.unsealed(),
        };
        let decision = device.driver.apply(policy, ioctl, &self.seals.memory(caller));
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
                if denial == Denial::Unsealable {
                    // Routine: the library asks again in another form.
                    tracing::debug!("denied {request}: {denial}");
                } else {
                    self.log_denial(request, denial);
                }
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
