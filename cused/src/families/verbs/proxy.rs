//! A verb's verdict.

use anyhow::Result;
use capabilities::Capability::{self, Verbs, VerbsDevx, VerbsQuery, VerbsRaw};
use capabilities::{Capabilities, Denial, Driver, Policy, Verdict};
use nix::errno::Errno;
use topology::Snapshot;
use topology::remap::Manifest;

use super::records;
use super::seals::{self, Seals};
use crate::families::family::{Entry, Fate, Needs, Proxy};
use crate::lease::Lease;
use crate::lease::window::FilterFacts;
use crate::sys::mseal;
use crate::transport::{Reply, Request, Tag};

pub(crate) struct VerbsProxy {
    policy: Policy,
    seals: Seals,
    has_mseal: bool,
}

impl VerbsProxy {
    pub(crate) fn new(policy: Policy) -> Result<Self> {
        Ok(Self { policy, seals: Seals::new()?, has_mseal: mseal::probe().is_ok() })
    }
}

impl Proxy for VerbsProxy {
    fn serve(&self, request: &Request<'_>, audits: bool) -> (Reply, Option<Entry<'_>>) {
        // Over CUSE nothing runs in the caller, so a seal would cure no denial.
        let policy = if request.is_trapped() { self.policy } else { self.policy.unsealed() };
        let decision = match policy.allow_unsealed {
            true => Driver::Verbs.apply(policy, request.ioctl, &request.caller),
            false => self.seals.decide(policy, request),
        };
        let (fate, reply) = match decision.verdict {
            Verdict::InCaller if request.is_trapped() => (
                Fate::InCaller,
                request.promote_own().map_or_else(Reply::Fail, |()| Reply::Continue),
            ),
            Verdict::InCaller => {
                let why =
                    "it must run in the caller, and the container lacks gpugate's seccomp profile";
                (Fate::Denied(why.to_owned()), Reply::Fail(Errno::EPERM))
            }
            Verdict::Deny(denial) => {
                (explain(denial, request), Reply::Fail(Errno::from_raw(denial.errno())))
            }
        };
        let needs = if audits { least_capability(request) } else { &[] };
        // The memory of a caller that has gone cannot be read, and that is no denial.
        let may_mislead = reply != Reply::Continue || audits;
        if may_mislead && let Err(gone) = request.still_waits() {
            return (Reply::Fail(gone), None);
        }
        (reply, Some(Entry { name: decision.request, needs, fate }))
    }

    fn needs(&self) -> Needs {
        if self.policy.allow_unsealed { Needs::default() } else { seals::needs() }
    }

    /// Where `mseal` is sure to work, programs keep the use of the lowest addresses.
    fn needs_fence(&self, filter: FilterFacts) -> bool {
        !(self.policy.allow_unsealed || self.has_mseal && filter.allows_mseal)
    }

    fn why_no_write(&self) -> Option<&'static str> {
        Some("only ioctls can be filtered; use rdma-core 22 or later")
    }

    fn record(&self, lease: &Lease, view: &Snapshot, manifest: &mut Manifest) -> Result<()> {
        manifest.nics = records::of_lease(lease, view)?;
        Ok(())
    }
}

fn explain(denial: Denial, request: &Request<'_>) -> Fate {
    match (denial, request.tag().and_then(Tag::why_unsealed)) {
        (Denial::Unsealed { flaw: seals::NO_DESCRIPTOR, .. }, _) => {
            Fate::Denied(seals::NO_DESCRIPTOR.to_owned())
        }
        (Denial::Unsealed { .. } | Denial::Unsealable, Some(errno)) => {
            let cure = match errno {
                Errno::EFBIG => "raise the program's `ulimit -f` to a page",
                Errno::EMFILE => "raise the program's `ulimit -n`",
                _ => "a sandbox of the program's own must allow memfd_create",
            };
            Fate::Denied(format!("the preload could not make a sealed page ({errno}); {cure}"))
        }
        (Denial::Unsealable, _) => Fate::DeniedQuietly(denial.to_string()),
        _ => Fate::Denied(denial.to_string()),
    }
}

/// The least capability that would allow a verb, if any would.
fn least_capability(request: &Request<'_>) -> &'static [Capability] {
    let allows = |one: &&Capability| {
        let granted = Capabilities::default().with(**one);
        let decision = Driver::Verbs.decide(granted, request.ioctl, &request.caller);
        matches!(decision.verdict, Verdict::InCaller | Verdict::Deny(Denial::Unsealable))
    };
    [VerbsQuery, Verbs, VerbsRaw, VerbsDevx].iter().find(allows).map_or(&[], std::slice::from_ref)
}
