//! Which of a caller's bytes can never change.
//!
//! That takes two seals. `mseal` ties an address to a file for the life of the address space, and
//! a memfd's own seals fix what the file holds. Neither can be undone.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, bail, ensure};
use capabilities::Memory;
use launch::seccomp::{Action, Rule};
use nix::errno::Errno;
use rustix::fs::{MemfdFlags, OFlags, SealFlags, fcntl_get_seals, fstat, memfd_create};
use rustix::thread::CapabilitySet;
use service::lock;

use crate::families::family::Needs;
use crate::sys::mseal;
use crate::transport::{Caller, SealedRanges};

/// What following a link in `/proc/PID/map_files` takes.
const CAPABILITY: CapabilitySet = CapabilitySet::CHECKPOINT_RESTORE;

/// Linux's access mode 3, with which a file can be neither read nor written. That is enough to
/// ask for a memfd's seals, and of no use on any other file that the worker could reach.
const NO_ACCESS: OFlags = OFlags::ACCMODE;

/// As many mappings as the preload makes.
const MAX_KNOWN: usize = 256;

const CURE: &str = "or pass --allow-unsealed, with which a hostile program can race the filter";

/// Fails unless requests can be sealed here, and their seals checked.
pub(super) fn require_support() -> Result<()> {
    match mseal::probe() {
        Ok(()) => {}
        Err(Errno::ENOSYS) => bail!(
            "this kernel has no mseal, so a verb could be changed after it is checked; \
             use Linux 6.10 or later, {CURE}"
        ),
        Err(errno) => bail!(
            "mseal is refused ({errno}), so a verb could be changed after it is checked; \
             allow it in the seccomp profile that cused runs under, {CURE}"
        ),
    }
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
    Needs { capabilities: CAPABILITY, rules: vec![open], ..Needs::default() }
}

pub(super) struct Seals {
    /// The device of the kernel's own tmpfs, which holds every memfd.
    memfds: u64,
}

impl Seals {
    pub(super) fn new() -> Result<Self> {
        let sample =
            memfd_create(c"gpugate", MemfdFlags::CLOEXEC).context("cannot make a memfd")?;
        Ok(Self { memfds: fstat(sample)?.st_dev })
    }

    /// A caller's memory, for the length of one request.
    pub(super) fn memory<'a>(
        &'a self,
        caller: Caller,
        kept: Option<&'a SealedRanges>,
    ) -> SealedMemory<'a> {
        SealedMemory { seals: self, caller, kept, own: SealedRanges::default() }
    }

    /// The bounds of the sealed mapping that holds `address`.
    fn find(&self, caller: Caller, address: u64) -> Result<(u64, u64), &'static str> {
        let smaps =
            File::open(caller.0.path("smaps")).or(Err("the caller's mappings cannot be read"))?;
        // The kernel walks the page tables of each mapping that it prints, so ask for few at once.
        let Mapping { start, end, device, flags } =
            Mapping::find(BufReader::with_capacity(2048, smaps), address)
                .ok_or("it is in no mapping")?;
        let has = |flag| flags.split_whitespace().any(|found| found == flag);
        // A debugger's write reaches a private page whatever its protection.
        if !has("ms") {
            return Err("its mapping is private");
        }
        if !has("sl") {
            return Err("its mapping is not sealed with mseal");
        }
        // Opening any other file could block, or disturb a device.
        if device != self.memfds {
            return Err("its mapping is not of a memfd");
        }
        // With a lease on the file, a plain open would wait for its holder.
        let seals = caller
            .follow(&format!("map_files/{start:x}-{end:x}"), NO_ACCESS | OFlags::NONBLOCK)
            .ok()
            .and_then(|memfd| fcntl_get_seals(memfd).ok())
            .ok_or("the seals of its memfd cannot be read")?;
        if !seals.contains(SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW) {
            return Err("its memfd is not sealed against writing and resizing");
        }
        // userfaultfd could fill the file's holes through such a mapping.
        if has("mw") {
            return Err("its mapping was made writable");
        }
        Ok((start, end))
    }
}

pub(super) struct SealedMemory<'a> {
    seals: &'a Seals,
    caller: Caller,
    /// From earlier requests, if the address space is known to be the same.
    kept: Option<&'a SealedRanges>,
    own: SealedRanges,
}

impl Memory for SealedMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.caller.read(address, into)
    }

    fn sealed_bytes(&self, address: u64) -> Result<u64, &'static str> {
        let mut known = lock(&self.kept.unwrap_or(&self.own).0);
        if let Some((_, end)) = known.iter().find(|(start, end)| (*start..*end).contains(&address))
        {
            return Ok(end - address);
        }
        let found = self.seals.find(self.caller, address)?;
        known.truncate(MAX_KNOWN - 1);
        known.push(found);
        Ok(found.1 - address)
    }
}

/// An entry of `/proc/PID/smaps`, which the kernel prints at one instant.
#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    start: u64,
    end: u64,
    device: u64,
    flags: String,
}

impl Mapping {
    /// An entry runs from its heading to its `VmFlags`. The heading ends in a name that the caller
    /// chose, in which the kernel escapes newlines.
    fn find(mut smaps: impl BufRead, address: u64) -> Option<Self> {
        let mut line = Vec::new();
        let mut next = |line: &mut Vec<u8>| {
            line.clear();
            smaps.read_until(b'\n', line).ok().filter(|&length| length > 0)
        };
        loop {
            next(&mut line)?;
            let (start, end, device) = Self::heading(&line)?;
            if start > address {
                return None;
            }
            while !line.starts_with(b"VmFlags:") {
                next(&mut line)?;
            }
            if address < end {
                return Some(Self { start, end, device, flags: String::from_utf8(line).ok()? });
            }
        }
    }

    fn heading(line: &[u8]) -> Option<(u64, u64, u64)> {
        let mut fields = line.split(|&byte| byte == b' ');
        let mut pair = |skip, between| {
            let (left, right) = str::from_utf8(fields.nth(skip)?).ok()?.split_once(between)?;
            u64::from_str_radix(left, 16).ok().zip(u64::from_str_radix(right, 16).ok())
        };
        let ((start, end), (major, minor)) = (pair(0, '-')?, pair(2, ':')?);
        Some((start, end, nix::sys::stat::makedev(major, minor)))
    }
}

#[test]
fn a_mappings_name_cannot_pass_for_its_flags() {
    let smaps = b"1000-2000 r--s 00000000 00:01 7 /memfd:\xff\\012VmFlags: ms sl (deleted)\n\
                  Size: 4 kB\nVmFlags: rd ms\n\
                  3000-5000 r--s 00000000 103:1a 8 /VmFlags: sl\nVmFlags: rd\n";
    let find = |address| Mapping::find(&smaps[..], address);
    let first = Mapping { start: 0x1000, end: 0x2000, device: 1, flags: "VmFlags: rd ms\n".into() };
    assert_eq!(find(0x1fff), Some(first));
    assert_eq!(find(0x3000).map(|found| found.flags).as_deref(), Some("VmFlags: rd\n"));
    assert_eq!([find(0), find(0x2000), find(0x5000)], [None, None, None]);
}
