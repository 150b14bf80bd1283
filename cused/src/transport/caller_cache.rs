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
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use capabilities::Decision;
use nix::errno::Errno;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::process::{PidfdGetfdFlags, Resource, getrlimit, pidfd_getfd};
use service::lock;

use super::caller::Caller;
use super::files::{Found, RealFiles};
use crate::sys::fds::{errno, stat_at};

/// For each listener. A caller takes up to four descriptors, and requests need half of the limit.
static MAX_CALLERS: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
    limit.map_or(usize::MAX, |limit| limit / 8).min(256)
});
/// A process with one thread is looked at again after this many requests.
const RECHECK_AFTER: u32 = 256;

/// Reads the limit on descriptors, which a confined worker no longer can.
pub(crate) fn size_caller_caches() {
    LazyLock::force(&MAX_CALLERS);
}

pub(crate) struct CachedCaller {
    caller: Caller,
    /// `None` before Linux 6.9.
    thread: Option<OwnedFd>,
    /// The thread's `/proc/PID/fd`, which is empty for good once the thread has ended.
    descriptors: OwnedFd,
    space: Option<AddressSpace>,
    is_outdated: AtomicBool,
    requests: AtomicU32,
    /// The descriptor of the last request, if that was a forwarded device's real file. Otherwise -1.
    last_forwarded: AtomicI32,
}

/// An address space that is still the caller's.
pub(super) struct AddressSpace {
    witness: OwnedFd,
    /// For writing, where the worker may.
    pub(super) memory: Option<Arc<File>>,
    pub(super) sealed: Mutex<KnownSealed>,
}

/// What has been found sealed in one address space.
#[derive(Default)]
pub(crate) struct KnownSealed {
    /// The bounds of mappings.
    pub(crate) ranges: Vec<(u64, u64)>,
    /// Allowed ioctls in those mappings, by number and argument.
    pub(crate) allowed: Vec<((u32, u64), Decision)>,
}

impl AddressSpace {
    fn of(caller: Caller) -> Option<Self> {
        let leader = caller.0.leader()?;
        let is_own = leader != caller.0;
        // The oldest is the likeliest to last.
        let other = if is_own { caller.0 } else { leader.threads().find(|&it| it != leader)? };
        let witness = Caller(other).thread_pidfd().ok()?;
        // The witness's id may have gone to a stranger before it was opened.
        let is_sibling = caller.0.path(&format!("task/{}", other.0)).exists();
        let memory = caller.memory().ok().map(Arc::new);
        is_sibling.then(|| Self { witness, memory, sealed: Mutex::default() })
    }
}

impl CachedCaller {
    fn look_up(caller: Caller) -> Option<Self> {
        // First, so that if the rest is a stranger's, this one has ended.
        let thread = caller.thread_pidfd().ok();
        let descriptors = caller.follow("fd", OFlags::PATH).ok()?;
        let space = thread.as_ref().and_then(|_| AddressSpace::of(caller));
        let (is_outdated, requests, last_forwarded) = (false.into(), 0.into(), (-1).into());
        Some(Self { caller, thread, descriptors, space, is_outdated, requests, last_forwarded })
    }

    /// A thread that has ended shows in [`Self::identify`], and an exec in [`Self::space`].
    fn is_fresh(&self) -> bool {
        match self.space {
            Some(_) => !self.is_outdated.load(Relaxed),
            None => self.thread.is_none() || self.requests.fetch_add(1, Relaxed) < RECHECK_AFTER,
        }
    }

    /// The address space, if it is still the caller's.
    pub(super) fn space(&self) -> Option<&AddressSpace> {
        let (thread, space) = self.thread.as_ref().zip(self.space.as_ref())?;
        let mut both = [thread, &space.witness].map(|pidfd| PollFd::new(pidfd, PollFlags::IN));
        let is_current = poll(&mut both, Some(&Timespec::default())) == Ok(0);
        self.is_outdated.store(!is_current, Relaxed);
        is_current.then_some(space)
    }

    fn is_alive(&self) -> bool {
        match self.space {
            Some(_) => self.space().is_some(),
            None => stat_at(&self.descriptors, "../stat").is_ok(),
        }
    }

    /// Which device a descriptor is. A forwarded device's real file must be duplicated in any
    /// case, so where one is expected, that comes first and spares a walk through `/proc`.
    pub(super) fn identify<'a>(
        &self,
        fd: RawFd,
        files: &RealFiles<'a>,
    ) -> Result<(Option<Found<'a>>, Option<Arc<OwnedFd>>), Errno> {
        let is_last_forwarded = self.last_forwarded.swap(-1, Relaxed) == fd;
        let copy = is_last_forwarded.then(|| self.duplicate(fd).ok()).flatten();
        let found = files.identify(&match &copy {
            Some(copy) => stat_at(copy, "")?,
            None => stat_at(&self.descriptors, &fd.to_string())?,
        });
        if !found.as_ref().is_some_and(|it| it.is_promoted && it.device.is_forwarded) {
            return Ok((found, None));
        }
        self.last_forwarded.store(fd, Relaxed);
        Ok((found, copy.map(Arc::new)))
    }

    /// As [`Caller::duplicate`].
    pub(super) fn duplicate(&self, fd: RawFd) -> Result<OwnedFd, Errno> {
        match &self.thread {
            Some(thread) => pidfd_getfd(thread, fd, PidfdGetfdFlags::empty()).map_err(errno),
            None => self.caller.duplicate(fd),
        }
    }
}

#[derive(Default)]
pub(super) struct CallerCache(Mutex<HashMap<Caller, Arc<CachedCaller>>>);

impl CallerCache {
    /// Must be called after the request has been received.
    pub(super) fn get(&self, caller: Caller) -> Option<Arc<CachedCaller>> {
        let known = lock(&self.0).get(&caller).cloned();
        known.filter(|it| it.is_fresh()).or_else(|| self.renew(caller))
    }

    /// Looks the caller up again, as its id may have been an earlier thread's.
    pub(super) fn renew(&self, caller: Caller) -> Option<Arc<CachedCaller>> {
        let new = Arc::new(CachedCaller::look_up(caller)?);
        let mut all = lock(&self.0);
        all.retain(|_, cached| cached.is_alive());
        if all.len() >= *MAX_CALLERS {
            all.clear();
        }
        all.insert(caller, new.clone());
        Some(new)
    }
}
