//! The one way from a request to its verdict, for both transports and every driver.

use anyhow::Result;
use capabilities::Capability::{self, Verbs, VerbsDevx, VerbsQuery, VerbsRaw};
use capabilities::{Capabilities, Denial, Policy, Verdict};
use nix::errno::Errno;

use super::journal::{Entry, Fate, Journal};
use super::nvidia::Forwarder;
use super::request::Request;
use super::seals::Seals;
use crate::lease::{Driver, Lease};

/// What a transport is to do with a request.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Fail(Errno),
    /// It is done, and the ioctl gives this.
    Return(i32),
    /// Let the caller's own thread run it on the real file. Never for CUSE, which cannot.
    Continue,
}

pub(super) struct Dispatcher<'a> {
    policy: Policy,
    seals: Seals,
    nvidia: Option<Forwarder<'a>>,
    pub(super) journal: Journal,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(lease: &'a Lease, journal: Journal) -> Result<Self> {
        let nvidia = lease.gpus.as_ref().map(|gpus| Forwarder::new(lease, &gpus.filter));
        let nvidia = nvidia.transpose()?;
        Ok(Self { policy: lease.policy, seals: Seals::new()?, nvidia, journal })
    }

    pub(super) fn dispatch(&self, request: &Request<'_>) -> Outcome {
        self.journal.counts.latency.time(|| match (request.device.driver, &self.nvidia) {
            (Driver::Verbs, _) => self.verb(request),
            (Driver::Nvidia(node), Some(nvidia)) => nvidia.serve(request, node, &self.journal),
            (Driver::Nvidia(_), None) => Outcome::Fail(Errno::ENODEV),
        })
    }

    fn verb(&self, request: &Request<'_>) -> Outcome {
        // Over CUSE nothing runs in the caller, so a seal would cure no denial.
        let policy = if request.is_trapped() { self.policy } else { self.policy.unsealed() };
        let memory = self.seals.memory(request.caller, request.space().map(|space| &space.sealed));
        let decision = capabilities::Driver::Verbs.apply(policy, request.ioctl, &memory);
        let (fate, outcome) = match decision.verdict {
            Verdict::InCaller if request.is_trapped() => (
                Fate::InCaller,
                request.promote_own().map_or_else(Outcome::Fail, |()| Outcome::Continue),
            ),
            Verdict::InCaller => {
                let why =
                    "it must run in the caller, and the container lacks gpugate's seccomp profile";
                (Fate::Denied(why.to_owned()), Outcome::Fail(Errno::EPERM))
            }
            Verdict::Deny(denial) => {
                let fate =
                    if denial == Denial::Unsealable { Fate::TurnedAway } else { Fate::Denied };
                (fate(denial.to_string()), Outcome::Fail(Errno::from_raw(denial.errno())))
            }
        };
        let needs = if self.journal.audits() { least_for_verb(request) } else { &[] };
        // The memory of a caller that has gone cannot be read, and that is no denial.
        let may_mislead = !matches!(fate, Fate::InCaller) || self.journal.audits();
        if may_mislead && let Err(gone) = request.still_waits() {
            return Outcome::Fail(gone);
        }
        self.journal.record(&Entry { request, name: &decision.request, needs, fate });
        outcome
    }
}

/// The least capability that would allow a verb, if any would.
fn least_for_verb(request: &Request<'_>) -> &'static [Capability] {
    let allows = |one: &&Capability| {
        let granted = Capabilities::default().with(**one);
        let decision = capabilities::Driver::Verbs.decide(granted, request.ioctl, &request.caller);
        matches!(decision.verdict, Verdict::InCaller | Verdict::Deny(Denial::Unsealable))
    };
    [VerbsQuery, Verbs, VerbsRaw, VerbsDevx].iter().find(allows).map_or(&[], std::slice::from_ref)
}
