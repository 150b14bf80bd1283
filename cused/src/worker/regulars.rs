//! What is kept of a calling thread from one request to the next, as finding it again in `/proc`
//! takes longer than the request.
//!
//! An exec gives the same thread id another address space, while a sibling may keep the old one
//! alive. But it first ends every thread of the process other than the first; one that makes the
//! exec itself takes the first one's id. So while such a thread lives, the **witness**, there has
//! been no exec. Nothing is kept of an address space that has no witness.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::caller::{Caller, errno, stat_at};
use super::files::{Found, RealFiles};
use super::lock;
use super::seals::Sealed;
use crate::lease::Driver;

/// For each listener. Each takes up to four descriptors.
const MAX_REGULARS: usize = 256;
/// A process with one thread is looked at again after this many requests.
const RECHECK_AFTER: u32 = 256;

pub(super) struct Regular {
    thread: OwnedFd,
    /// Its `/proc/PID/fd`.
    descriptors: OwnedFd,
    pub(super) space: Option<Space>,
    requests: AtomicU32,
    /// The descriptor of its last request, if that was a real GPU file. Otherwise -1.
    usual: AtomicI32,
}

/// An address space that is still the caller's.
pub(super) struct Space {
    witness: OwnedFd,
    /// For writing, where the worker may.
    pub(super) memory: Option<Arc<File>>,
    pub(super) sealed: Sealed,
}

impl Space {
    fn of(caller: Caller) -> Option<Self> {
        let leader = caller.0.leader()?;
        let is_own = leader != caller.0;
        // The oldest is the likeliest to last.
        let other = if is_own { caller.0 } else { leader.threads().find(|&it| it != leader)? };
        let witness = Caller(other).thread_pidfd().ok()?;
        // Its id may have gone to a stranger before it was opened.
        let is_sibling = caller.0.path(&format!("task/{}", other.0)).exists();
        let memory = caller.memory().ok().map(Arc::new);
        is_sibling.then(|| Self { witness, memory, sealed: Sealed::default() })
    }
}

impl Regular {
    fn meet(caller: Caller) -> Option<Self> {
        // First, so that if the rest is a stranger's, this one has ended.
        let thread = caller.thread_pidfd().ok()?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let descriptors = rustix::fs::open(caller.0.path("fd"), flags, Mode::empty()).ok()?;
        let space = Space::of(caller);
        Some(Self { thread, descriptors, space, requests: 0.into(), usual: (-1).into() })
    }

    fn lives(&self) -> bool {
        let witness = self.space.as_ref().map_or(&self.thread, |space| &space.witness);
        let mut both = [&self.thread, witness].map(|pidfd| PollFd::new(pidfd, PollFlags::IN));
        poll(&mut both, Some(&Timespec::default())) == Ok(0)
    }

    /// Which device a descriptor is. A real GPU file must be duplicated in any case, so where one
    /// is expected, that comes first and spares a walk through `/proc`.
    pub(super) fn identify<'a>(
        &self,
        fd: RawFd,
        files: &RealFiles<'a>,
    ) -> Result<(Option<Found<'a>>, Option<Arc<OwnedFd>>), Errno> {
        let is_usual = self.usual.swap(-1, Relaxed) == fd;
        let copy = is_usual.then(|| self.duplicate(fd).ok()).flatten();
        let found = files.identify(&match &copy {
            Some(copy) => stat_at(copy, "")?,
            None => stat_at(&self.descriptors, &fd.to_string())?,
        });
        if !found.as_ref().is_some_and(|it| it.is_promoted && it.device.driver != Driver::Verbs) {
            return Ok((found, None));
        }
        self.usual.store(fd, Relaxed);
        Ok((found, copy.map(Arc::new)))
    }

    /// As [`Caller::duplicate`].
    pub(super) fn duplicate(&self, fd: RawFd) -> Result<OwnedFd, Errno> {
        pidfd_getfd(&self.thread, fd, PidfdGetfdFlags::empty()).map_err(errno)
    }
}

#[derive(Default)]
pub(super) struct Regulars(Mutex<HashMap<Caller, Arc<Regular>>>);

impl Regulars {
    /// Call it once the request has been received. It gives `None` before Linux 6.9.
    pub(super) fn get(&self, caller: Caller) -> Option<Arc<Regular>> {
        let known = lock(&self.0).get(&caller).cloned();
        let is_fresh =
            |it: &Regular| it.space.is_some() || it.requests.fetch_add(1, Relaxed) < RECHECK_AFTER;
        if let Some(known) = known.filter(|it| it.lives() && is_fresh(it)) {
            return Some(known);
        }
        let new = Arc::new(Regular::meet(caller)?);
        let mut all = lock(&self.0);
        all.retain(|_, regular| regular.lives());
        if all.len() >= MAX_REGULARS {
            all.clear();
        }
        all.insert(caller, new.clone());
        Some(new)
    }
}
