//! The window: the lowest addresses, where the fence keeps sealed pages in place without `mseal`.
//!
//! A range that reaches the window starts below the window's end, so a seccomp filter can trap by
//! one register each call that could unmap a page there. docs/sealing.md lists those calls.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The usual `vm.mmap_min_addr`. The preload has the same two figures.
const START: u64 = 0x1_0000;
const END_IN_PAGES: u64 = 512;
/// aarch64 kernels have pages of 4, 16 or 64 KiB.
const LARGEST_PAGE: u64 = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };

/// The fence traps calls below this address, which is the window's end with the largest pages. A
/// profile is printed on one machine and used on others, so it must not depend on the page size.
pub(crate) const FENCE_END: u64 = END_IN_PAGES * LARGEST_PAGE;

/// The top byte of an address, which `munmap` and `mremap` ignore.
pub(crate) const TAG: u64 = 0xff << 56;
/// Two numbers without this bit have a sum that does not wrap around.
pub(crate) const TOP_BIT: u64 = 1 << 63;

pub(crate) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub(crate) fn bounds() -> Range<u64> {
    START..END_IN_PAGES * page_size()
}

/// The page by which the preload marks an address space.
pub(crate) fn marker() -> Range<u64> {
    START..START + page_size()
}

/// What is known of the processes under one seccomp filter. The default assumes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FilterFacts {
    /// The filter traps or refuses each call that could replace a page of the window.
    pub(crate) has_fence: bool,
    /// The filter lets `mseal` through, whatever libseccomp has compiled it.
    pub(crate) allows_mseal: bool,
    /// No process has a Linux capability with which to open the file behind a mapping.
    pub(crate) cannot_open_mappings: bool,
}

impl FilterFacts {
    pub(crate) const OF_RUN: Self =
        Self { has_fence: true, allows_mseal: true, cannot_open_mappings: true };
}

/// A system call that the fence traps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FencedCall {
    Mmap,
    Mremap,
    Munmap,
    Prctl,
    RemapFilePages,
    Shmat,
}

impl FencedCall {
    pub(crate) const ALL: [Self; 6] =
        [Self::Mmap, Self::Munmap, Self::Mremap, Self::Prctl, Self::RemapFilePages, Self::Shmat];

    pub(crate) fn name(self) -> &'static str {
        self.identity().0
    }

    pub(crate) fn number(self) -> libc::c_long {
        self.identity().1
    }

    fn identity(self) -> (&'static str, libc::c_long) {
        match self {
            Self::Mmap => ("mmap", libc::SYS_mmap),
            Self::Mremap => ("mremap", libc::SYS_mremap),
            Self::Munmap => ("munmap", libc::SYS_munmap),
            Self::Prctl => ("prctl", libc::SYS_prctl),
            Self::RemapFilePages => ("remap_file_pages", libc::SYS_remap_file_pages),
            Self::Shmat => ("shmat", libc::SYS_shmat),
        }
    }

    /// Whether the call could replace a page of the window, now or later.
    pub(crate) fn threatens(self, arguments: [u64; 6]) -> bool {
        let window = bounds();
        let reaches = |start: u64, length: u64| {
            start < window.end && start.saturating_add(length.max(1)) > window.start
        };
        let has = |flags: u64, bits: libc::c_int| flags & u64::from(bits.cast_unsigned()) != 0;
        match (self, arguments) {
            (Self::Mmap, [start, length, _, flags, ..]) => {
                has(flags, libc::MAP_FIXED) && reaches(start, length)
            }
            (Self::Munmap, [start, length, ..]) => reaches(start & !TAG, length),
            // Shrinking unmaps from `old + new_length` on, and old kernels let that sum wrap.
            (Self::Mremap, [old, old_length, new_length, flags, new, _]) => {
                (old | new_length) & TOP_BIT != 0
                    || reaches(old & !TAG, old_length.max(new_length))
                    || has(flags, libc::MREMAP_FIXED) && reaches(new, new_length)
            }
            // With the heap's bounds moved around the window, `brk` would unmap it.
            (Self::Prctl, [option, ..]) => option & 0xffff_ffff == libc::PR_SET_MM as u64,
            (Self::RemapFilePages, [start, length, ..]) => reaches(start, length),
            // An address that is rounded down to 0 replaces what is there, even without SHM_REMAP.
            (Self::Shmat, [_, start, flags, ..]) => {
                (1..window.end).contains(&start) && has(flags, libc::SHM_REMAP | libc::SHM_RND)
            }
        }
    }
}
