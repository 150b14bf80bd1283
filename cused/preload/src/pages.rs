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

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use core::{ptr, slice};

use crate::sys::{self, AT_FDCWD, Result};

const MAX_SLOTS: usize = 256;
/// Threads that make the same request at once get up to this many slots, and then take turns.
const MAX_COPIES: usize = 4;
/// A slot may use this much of each neighbouring page.
pub(crate) const MARGIN: usize = 1024;
/// The worker reads the process's mappings from the lowest up. This is below any executable.
const LOW_ADDRESS: usize = 0x10_0000;

const PROT_READ: usize = 1;
const PROT_READ_WRITE: usize = 3;

/// The address of the reserved range, or 0.
static BASE: AtomicUsize = AtomicUsize::new(0);
/// A slot that was being made when another thread forked stays unready in the child.
static READY: [AtomicBool; MAX_SLOTS] = [const { AtomicBool::new(false) }; MAX_SLOTS];

/// A run of slots. Later ones lie lower, where the worker finds them sooner.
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

/// A slot with this content, or `None` if the kernel cannot seal or all slots are spent.
/// Signals must be held until it is dropped.
pub(crate) fn take(shelf: &Shelf, content: &impl Content) -> Result<Option<Slot>> {
    let Some(pool) = Pool::get()? else { return Ok(None) };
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
    // Copies leave half of the slots to requests that have none yet.
    let claimed = shelf.claimed.load(Acquire);
    let index = match copies().next() {
        Some(first) if copies().count() >= MAX_COPIES || claimed >= shelf.size / 2 => first,
        None if claimed == shelf.size => return Ok(None),
        _ => pool.make(shelf, content)?,
    };
    drop(growing);
    Ok(Some(pool.slot(index, pool.lock(index).hold())))
}

#[derive(Clone, Copy)]
struct Pool {
    base: usize,
    page: usize,
}

impl Pool {
    /// Two for each slot, one more to end the row, and the locks'.
    const PAGES: usize = 2 * MAX_SLOTS + 2;

    fn get() -> Result<Option<Self>> {
        const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
        const MADV_WIPEONFORK: usize = 18;
        let page = sys::getpagesize().cast_unsigned() as usize;
        if let base @ 1.. = BASE.load(Acquire) {
            return Ok(Some(Self { base, page }));
        }
        let size = Self::PAGES * page;
        // SAFETY: these touch only the new mapping, which replaces nothing.
        unsafe {
            if sys::call(sys::MSEAL, []).is_err() {
                return Ok(None);
            }
            let base = sys::call(sys::MMAP, [LOW_ADDRESS, size, 0, MAP_PRIVATE_ANONYMOUS, !0])?;
            let locks = Self { base, page }.locks();
            // A child has none of the threads that held its parent's locks.
            let chosen = sys::call(sys::MPROTECT, [locks, page, PROT_READ_WRITE])
                .and_then(|_| sys::call(sys::MADVISE, [locks, page, MADV_WIPEONFORK]))
                .map(|_| BASE.compare_exchange(0, base, AcqRel, Acquire).err().unwrap_or(base));
            if chosen != Ok(base) {
                let _ = sys::call(sys::MUNMAP, [base, size]);
            }
            Ok(Some(Self { base: chosen?, page }))
        }
    }

    fn locks(self) -> usize {
        self.base + (Self::PAGES - 1) * self.page
    }

    /// A slot's lock, or after the last the lock on making slots.
    fn lock(self, index: usize) -> Lock {
        // SAFETY: the page is never unmapped, and has room for four times as many.
        Lock(unsafe { AtomicU32::from_ptr((self.locks() as *mut u32).add(index)) })
    }

    fn address(self, index: usize) -> usize {
        self.locks() - 2 * (index + 1) * self.page
    }

    fn slot(self, index: usize, held: Held) -> Slot {
        Slot { start: self.address(index), end: self.address(index) + self.page, _held: held }
    }

    fn holds(self, index: usize, content: &impl Content) -> bool {
        READY.get(index).is_some_and(|ready| ready.load(Acquire)) && {
            // SAFETY: a ready page stays mapped, and never changes.
            let page = unsafe { slice::from_raw_parts(self.address(index) as _, self.page) };
            page.ends_with(content.end(self.address(index)).as_ref())
                && page.starts_with(content.start())
        }
    }

    fn make(self, shelf: &Shelf, content: &impl Content) -> Result<usize> {
        const MAP_SHARED_FIXED: usize = 0x11;
        let index = shelf.first + shelf.claimed.load(Acquire);
        let (address, page) = (self.address(index), self.page);
        let file = Memfd::sealed(page, content.start(), content.end(address).as_ref())?;
        shelf.claimed.fetch_add(1, Release);
        // SAFETY: all three pages are the pool's, and nothing uses the middle one yet.
        unsafe {
            for neighbour in [address - page, address + page] {
                sys::call(sys::MPROTECT, [neighbour, page, PROT_READ_WRITE])?;
            }
            sys::call(sys::MMAP, [address, page, PROT_READ, MAP_SHARED_FIXED, file.0])?;
            sys::call(sys::MSEAL, [address, page])?;
        }
        READY.get(index).inspect(|ready| ready.store(true, Release));
        Ok(index)
    }
}

struct Memfd(usize);

impl Memfd {
    fn sealed(size: usize, start: &[u8], end: &[u8]) -> Result<Self> {
        const MFD_CLOEXEC_ALLOW_SEALING: usize = 3;
        /// Hardened hosts insist on it, and every kernel with `mseal` knows it.
        const MFD_NOEXEC_SEAL: usize = 8;
        const F_ADD_SEALS: usize = 1033;
        const SEAL_SHRINK_GROW_WRITE: usize = 0xe;
        const O_RDONLY_CLOEXEC: usize = 0o2_000_000;
        let (name, flags) = (c"gpugate".as_ptr(), MFD_CLOEXEC_ALLOW_SEALING | MFD_NOEXEC_SEAL);
        // SAFETY: these touch only the new file, and read only what outlives them.
        unsafe {
            let file = Self(sys::call(sys::MEMFD_CREATE, [name as usize, flags])?);
            sys::call(sys::FTRUNCATE, [file.0, size])?;
            for (bytes, at) in [(start, 0), (end, size - end.len())] {
                sys::call(sys::PWRITE, [file.0, bytes.as_ptr() as usize, bytes.len(), at])?;
            }
            sys::call(sys::FCNTL, [file.0, F_ADD_SEALS, SEAL_SHRINK_GROW_WRITE])?;
            // CRIU can restore the mapping only of a read-only open. The worker accepts either.
            let link = sys::link_to(file.0);
            let again =
                sys::call(sys::OPENAT, [AT_FDCWD, link.as_ptr() as usize, O_RDONLY_CLOEXEC]);
            Ok(again.map_or(file, Self))
        }
    }
}

impl Drop for Memfd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { sys::call(sys::CLOSE, [self.0]) };
    }
}

/// A futex that is 0 while it is free.
#[derive(Clone, Copy)]
struct Lock(&'static AtomicU32);

struct Held(Lock);

impl Lock {
    const HELD: u32 = 1;
    const AWAITED: u32 = 2;
    const WAIT: usize = 128;
    const WAKE: usize = 129;

    fn try_hold(self) -> Option<Held> {
        self.0.compare_exchange(0, Self::HELD, Acquire, Acquire).ok().map(|_| Held(self))
    }

    fn hold(self) -> Held {
        while self.0.swap(Self::AWAITED, Acquire) != 0 {
            self.futex(Self::WAIT, Self::AWAITED);
        }
        Held(self)
    }

    fn futex(self, operation: usize, value: u32) {
        // SAFETY: the word outlives the call.
        let _ = unsafe {
            sys::call(sys::FUTEX, [ptr::from_ref(self.0) as usize, operation, value as usize])
        };
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.0.0.swap(0, Release) == Lock::AWAITED {
            self.0.futex(Lock::WAKE, 1);
        }
    }
}
