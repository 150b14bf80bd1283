//! Sealed pages, each between two ordinary ones.
//!
//! ```text
//! | ordinary |  sealed  | ordinary |  sealed  | ordinary |
//!       before [.      .] after  before [.   .] after
//! ```
//!
//! A struct that starts before a sealed page ends up with its tail sealed, and one that runs on
//! after it with its head sealed. The pages can never be unmapped, so they are reused by content.
//! A slot's ordinary memory belongs to whichever thread holds its lock.

use core::slice;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::lock::{Held, Lock};
use crate::sys::{self, Result};
use crate::{memfd, window};

const MAX_SLOTS: usize = 256;
/// Threads that make the same request at once get up to this many slots, and then take turns.
const MAX_COPIES: usize = 4;
/// A slot may use this much of each neighbouring page.
pub(crate) const MARGIN: usize = 1024;

/// The address of the page that holds the locks, or 0.
static LOCKS: AtomicUsize = AtomicUsize::new(0);
/// The address of each slot's sealed page, or 0.
static PAGES: [AtomicUsize; MAX_SLOTS] = [const { AtomicUsize::new(0) }; MAX_SLOTS];

/// A run of slots.
pub(crate) struct Shelf {
    first: usize,
    size: usize,
    claimed: AtomicUsize,
}

/// For the one request that a job makes on its data path, however many others it has made.
pub(crate) static FREQUENT: Shelf = Shelf::new(MAX_SLOTS - 2 * MAX_COPIES, 2 * MAX_COPIES);
pub(crate) static ORDINARY: Shelf = Shelf::new(0, MAX_SLOTS - 2 * MAX_COPIES);

impl Shelf {
    const fn new(first: usize, size: usize) -> Self {
        Self { first, size, claimed: AtomicUsize::new(0) }
    }
}

/// What a sealed page holds, given its address: bytes at its start, and bytes at its end.
pub(crate) trait Content {
    fn start(&self) -> &[u8];
    fn end(&self, page: usize) -> impl AsRef<[u8]>;
}

/// A sealed page, with the sole use of `MARGIN` bytes on either side.
pub(crate) struct Slot {
    pub(crate) start: usize,
    pub(crate) end: usize,
    _held: Held,
}

/// A slot with this content, or `None` if all slots are spent.
/// Signals must be held until it is dropped.
pub(crate) fn take(shelf: &Shelf, content: &impl Content) -> Result<Option<Slot>> {
    let pool = Pool::get()?;
    let copies = || {
        (shelf.first..)
            .take(shelf.claimed.load(Acquire))
            .filter(|&index| pool.holds(index, content))
    };
    let free = || copies().find_map(|index| Some(pool.slot(index, pool.lock(index).try_hold()?)));
    if let Some(slot) = free() {
        return Ok(Some(slot));
    }

    let growing = pool.lock(MAX_SLOTS).hold();
    // Copies leave half of the slots to requests that have none yet, and all of a short window.
    let claimed = shelf.claimed.load(Acquire);
    let has_room = claimed < shelf.size / 2 && !window::is_cut_short(pool.page);
    let index = match copies().next() {
        Some(first) if copies().count() >= MAX_COPIES || !has_room => first,
        None if claimed == shelf.size => return Ok(None),
        _ => pool.make(shelf, content)?,
    };
    drop(growing);
    Ok(Some(pool.slot(index, pool.lock(index).hold())))
}

#[derive(Clone, Copy)]
struct Pool {
    locks: usize,
    page: usize,
}

impl Pool {
    fn get() -> Result<Self> {
        const MADV_WIPEONFORK: usize = 18;
        let page = sys::getpagesize().cast_unsigned() as usize;
        if let locks @ 1.. = LOCKS.load(Acquire) {
            return Ok(Self { locks, page });
        }
        let new = window::anywhere(page)?;
        // SAFETY: these touch only the new mapping.
        unsafe {
            // A child has none of the threads that held its parent's locks.
            let chosen = sys::call(sys::MADVISE, [new, page, MADV_WIPEONFORK])
                .map(|_| LOCKS.compare_exchange(0, new, AcqRel, Acquire).err().unwrap_or(new));
            if chosen != Ok(new) {
                let _ = sys::call(sys::MUNMAP, [new, page]);
            }
            Ok(Self { locks: chosen?, page })
        }
    }

    /// A slot's lock, or after the last the lock on making slots.
    fn lock(self, index: usize) -> Lock {
        // SAFETY: the page is never unmapped, and has room for four times as many.
        Lock(unsafe { AtomicU32::from_ptr((self.locks as *mut u32).add(index)) })
    }

    fn address(index: usize) -> usize {
        PAGES.get(index).map_or(0, |address| address.load(Acquire))
    }

    fn slot(self, index: usize, held: Held) -> Slot {
        Slot { start: Self::address(index), end: Self::address(index) + self.page, _held: held }
    }

    fn holds(self, index: usize, content: &impl Content) -> bool {
        let address = Self::address(index);
        address != 0 && {
            // SAFETY: a slot's page stays mapped, and never changes.
            let page = unsafe { slice::from_raw_parts(address as _, self.page) };
            page.ends_with(content.end(address).as_ref()) && page.starts_with(content.start())
        }
    }

    fn make(self, shelf: &Shelf, content: &impl Content) -> Result<usize> {
        let file =
            |address| memfd::sealed(self.page, content.start(), content.end(address).as_ref());
        let address = window::place(self.page, file)?;
        let index = shelf.first + shelf.claimed.load(Acquire);
        PAGES.get(index).inspect(|slot| slot.store(address, Release));
        shelf.claimed.fetch_add(1, Release);
        Ok(index)
    }
}
