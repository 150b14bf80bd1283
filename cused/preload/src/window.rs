//! Where sealed pages go: in the window, as `cused/src/lease/window.rs` has it, while that has room.
//!
//! Behind the fence nothing there can be mapped over or unmapped, so no range is reserved. Each
//! page is mapped where none is yet.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::symbols;
use crate::sys::{self, File, Result};

const START: usize = 0x1_0000;
const END_IN_PAGES: usize = 512;
/// Where linkers put a program that is not position-independent.
const FIXED_PROGRAM: usize = 0x40_0000;

const PROT_READ: usize = 1;
const PROT_READ_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
const MAP_PRIVATE: usize = 2;
const MAP_FIXED: usize = 0x10;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_FIXED_NOREPLACE: usize = 0x10_0000;
const NO_FILE: usize = usize::MAX;

/// The end of the last ordinary page that was mapped in the window, or of the window once it is full.
static FILLED: AtomicUsize = AtomicUsize::new(0);

/// Whether the program lies in the window, as it can where pages are large. The fence then holds
/// only the pages below the program: 30, if they have 64 KiB.
pub(crate) fn is_cut_short(page: usize) -> bool {
    END_IN_PAGES * page > FIXED_PROGRAM && symbols::is_program_fixed()
}

/// New ordinary memory, at the kernel's choice of address.
pub(crate) fn anywhere(size: usize) -> Result {
    // SAFETY: the mapping replaces nothing.
    unsafe {
        sys::call(sys::MMAP, [0, size, PROT_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, NO_FILE])
    }
}

/// False if the program has the address, or `vm.mmap_min_addr` withholds it.
fn claim(address: usize, page: usize, protection: usize, flags: usize, file: usize) -> bool {
    // SAFETY: the mapping replaces nothing.
    unsafe {
        sys::call(sys::MMAP, [address, page, protection, flags | MAP_FIXED_NOREPLACE, file])
            == Ok(address)
    }
}

/// Maps a sealed page between two ordinary ones, and gives its address. `file` makes the page for
/// an address. One thread at a time may call this.
pub(crate) fn place(page: usize, file: impl Fn(usize) -> Result<File>) -> Result {
    let address = match in_window(page, &file)? {
        Some(address) => address,
        None => outside(page, &file)?,
    };
    // SAFETY: the page is ours. The call fails where the fence does its job.
    let _ = unsafe { sys::call(sys::MSEAL, [address, page]) };
    Ok(address)
}

fn in_window(page: usize, file: &impl Fn(usize) -> Result<File>) -> Result<Option<usize>> {
    let ordinary = |at| claim(at, page, PROT_READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, NO_FILE);
    let filled = FILLED.load(Acquire);
    if filled == 0 {
        // The marker, by which the worker knows this address space again.
        claim(START, page, 0, MAP_SHARED | MAP_ANONYMOUS, NO_FILE);
    }
    let mut address = filled.max(START + 2 * page);
    while address < END_IN_PAGES * page {
        // The file comes first, so that a lack of descriptors uses up none of the window.
        let sealed = file(address)?;
        if (address == filled || ordinary(address - page))
            && claim(address, page, PROT_READ, MAP_SHARED, sealed.0)
            && ordinary(address + page)
        {
            FILLED.store(address + 2 * page, Release);
            return Ok(Some(address));
        }
        address += page;
    }
    FILLED.store(address, Release);
    Ok(None)
}

/// Only `mseal` can keep such a page in place.
fn outside(page: usize, file: &impl Fn(usize) -> Result<File>) -> Result {
    let three = anywhere(3 * page)?;
    let middle = three + page;
    // SAFETY: all three pages are ours, and nothing uses them yet.
    unsafe {
        file(middle)
            .and_then(|file| {
                sys::call(sys::MMAP, [middle, page, PROT_READ, MAP_SHARED | MAP_FIXED, file.0])
            })
            .inspect_err(|_| _ = sys::call(sys::MUNMAP, [three, 3 * page]))
    }
}
