//! Which of a caller's bytes can never change.
//!
//! That takes two seals. `mseal` or the fence ties an address to a file for the life of the address
//! space, and a memfd's own seals fix what the file holds. Neither can be undone.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use capabilities::{Decision, Driver, Memory, Policy, Verdict};
use launch::seccomp::{Action, Rule};
use nix::errno::Errno;
use rustix::fs::{MemfdFlags, OFlags, SealFlags, fcntl_get_seals, fstat, memfd_create};
use rustix::thread::CapabilitySet;
use service::lock;

use super::markers::Markers;
use super::smaps::Mapping;
use crate::families::family::Needs;
use crate::lease::window;
use crate::sys::fds::errno;
use crate::transport::{Caller, KnownSealed, Request};

/// What following a link in `/proc/PID/map_files` takes.
const CAPABILITY: CapabilitySet = CapabilitySet::CHECKPOINT_RESTORE;

/// Linux's access mode 3, with which a file can be neither read nor written. That is enough to
/// ask for a memfd's seals, and of no use on any other file that the worker could reach.
const NO_ACCESS: OFlags = OFlags::ACCMODE;

/// As many mappings as the preload makes.
const MAX_KNOWN: usize = 256;

const CURE: &str = "or pass --allow-unsealed (for cused serve, set cused.allow_unsealed), with \
    which a hostile program can race the filter";

/// Stands for a flaw, where the worker could not look.
pub(super) const NO_DESCRIPTOR: &str =
    "the worker has run out of file descriptors; start cused under a higher `ulimit -Hn`";

/// Fails unless seals can be checked here.
pub(super) fn require_support() -> Result<()> {
    ensure!(
        rustix::thread::capabilities(None)?.permitted.contains(CAPABILITY),
        "checking a verb's seals needs CAP_CHECKPOINT_RESTORE; grant it to cused, {CURE}"
    );
    Ok(())
}

/// What the worker must keep in order to check seals.
pub(super) fn needs() -> Needs {
    let checked = OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC | OFlags::TMPFILE;
    let open =
        Rule::new(libc::SYS_openat, Action::Allow).masked(2, checked.bits(), NO_ACCESS.bits());
    let markers = [libc::SYS_name_to_handle_at, libc::SYS_readlinkat];
    let rules =
        markers.map(|call| Rule::new(call, Action::Allow)).into_iter().chain([open]).collect();
    Needs { capabilities: CAPABILITY, rules, ..Needs::default() }
}

pub(super) struct Seals {
    /// The device of the kernel's own tmpfs, which holds every memfd.
    memfds: u64,
    markers: Markers,
}

impl Seals {
    pub(super) fn new() -> Result<Self> {
        let sample =
            memfd_create(c"gpugate", MemfdFlags::CLOEXEC).context("cannot make a memfd")?;
        let memfds = fstat(sample)?.st_dev;
        Ok(Self { memfds, markers: Markers::new(memfds)? })
    }

    /// The decision on a verb. One that is allowed rests on sealed bytes alone, so it holds for
    /// every later request at that address in the same address space.
    pub(super) fn decide(&self, policy: Policy, request: &Request<'_>) -> Decision {
        let (caller, protection, ioctl) = (request.caller, request.protection(), request.ioctl);
        let witnessed = request.known_sealed();
        let marked =
            witnessed.is_none().then(|| self.markers.space_of(caller, protection)).flatten();
        let own = Mutex::default();
        let known = witnessed.or(marked.as_ref().map(|space| &space.sealed)).unwrap_or(&own);
        let key = (ioctl.number, ioctl.argument);
        if let Some((_, decision)) = lock(known).allowed.iter().find(|it| it.0 == key) {
            return decision.clone();
        }
        let memory = SealedMemory { seals: self, caller, is_fenced: protection.is_fenced, known };
        let decision = Driver::Verbs.apply(policy, ioctl, &memory);
        if decision.verdict == Verdict::InCaller {
            remember(&mut lock(known).allowed, (key, decision.clone()));
        }
        decision
    }

    /// The bounds of the sealed mapping that holds `address`.
    fn find(
        &self,
        caller: Caller,
        address: u64,
        is_fenced: bool,
    ) -> Result<(u64, u64), &'static str> {
        let smaps =
            File::open(caller.0.path("smaps")).map_err(|error| match error.raw_os_error() {
                Some(libc::EMFILE) => NO_DESCRIPTOR,
                _ => "the caller's mappings cannot be read",
            })?;
        // The kernel walks the page tables of each mapping that it prints, so ask for few at once.
        let mapping = Mapping::find(BufReader::with_capacity(2048, smaps), address)
            .ok_or("it is in no mapping")?;
        let Mapping { start, end, .. } = mapping;
        // A debugger's write reaches a private page whatever its protection.
        if !mapping.has("ms") {
            return Err("its mapping is private");
        }
        if !mapping.has("sl") {
            require_fenced(caller, start..end, is_fenced)?;
        }
        // Opening any other file could block, or disturb a device. A System V segment is on the
        // same device, and `shmdt` takes it out of the window.
        if mapping.device != self.memfds || !mapping.has_memfds_name {
            return Err("its mapping is not of a memfd");
        }
        // With a lease on the file, a plain open would wait for its holder.
        let seals = caller
            .follow(&format!("map_files/{start:x}-{end:x}"), NO_ACCESS | OFlags::NONBLOCK)
            .and_then(|memfd| fcntl_get_seals(memfd).map_err(errno))
            .map_err(|errno| match errno {
                Errno::EMFILE => NO_DESCRIPTOR,
                _ => "the seals of its memfd cannot be read",
            })?;
        if !seals.contains(SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW) {
            return Err("its memfd is not sealed against writing and resizing");
        }
        // userfaultfd could fill the file's holes through such a mapping.
        if mapping.has("mw") {
            return Err("its mapping was made writable");
        }
        Ok((start, end))
    }
}

/// Fails unless the fence keeps these pages in place.
fn require_fenced(caller: Caller, pages: Range<u64>, is_fenced: bool) -> Result<(), &'static str> {
    let window = window::bounds();
    if !is_fenced {
        return Err("its mapping is not sealed with mseal");
    }
    if pages.start < window.start || pages.end > window.end {
        return Err("its mapping is not sealed with mseal, and lies outside the window");
    }
    if caller.0.lowest_break().is_none_or(|lowest| lowest < pages.end) {
        return Err("the program is linked at so low an address that brk could unmap it");
    }
    Ok(())
}

fn remember<T>(known: &mut Vec<T>, new: T) {
    known.truncate(MAX_KNOWN - 1);
    known.push(new);
}

/// A caller's memory, for the length of one request.
struct SealedMemory<'a> {
    seals: &'a Seals,
    caller: Caller,
    is_fenced: bool,
    known: &'a Mutex<KnownSealed>,
}

impl Memory for SealedMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.caller.read(address, into)
    }

    fn sealed_bytes(&self, address: u64) -> Result<u64, &'static str> {
        let known = &mut lock(self.known).ranges;
        if let Some((_, end)) = known.iter().find(|(start, end)| (*start..*end).contains(&address))
        {
            return Ok(end - address);
        }
        let found = self.seals.find(self.caller, address, self.is_fenced)?;
        remember(known, found);
        Ok(found.1 - address)
    }
}
