//! The functions that loaded objects export, read from their dynamic sections.
//!
//! `dlsym` is in another library before glibc 2.34, takes a lock and allocates.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STT_FUNC: u8 = 2;

/// The public part of `struct link_map`.
#[repr(C)]
pub(crate) struct Object {
    pub(crate) base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const Object,
}

/// `Elf64_Sym`.
#[repr(C)]
pub(crate) struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    pub(crate) value: usize,
    size: usize,
}

/// The start of the loader's `struct r_debug`.
#[repr(C)]
struct Loaded {
    version: i32,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: Loaded;
    /// This library's own dynamic section.
    static _DYNAMIC: [usize; 2];
}

/// Whether the program is at the address that it was linked for, not being position-independent.
pub(crate) fn is_program_fixed() -> bool {
    // SAFETY: the loader has made the list, which starts with the program, before any code runs.
    unsafe { _r_debug.first.as_ref() }.is_some_and(|program| program.base == 0)
}

/// This library, and then the objects that were loaded after it.
pub(crate) fn from_own() -> impl Iterator<Item = &'static Object> {
    // SAFETY: the loader has made the list before any code runs. Callers stop at the C library,
    // which is loaded with the program, and no such object is ever unloaded.
    let all = core::iter::successors(unsafe { _r_debug.first.as_ref() }, |it| unsafe {
        it.next.as_ref()
    });
    all.skip_while(|object| object.dynamic != &raw const _DYNAMIC)
}

/// An object's GNU hash table, with the tables that it indexes.
#[derive(Clone, Copy)]
pub(crate) struct Exports {
    buckets: &'static [u32],
    /// Indexed as `symbols` is.
    chains: *const u32,
    symbols: *const Symbol,
    names: *const u8,
}

impl Exports {
    pub(crate) fn of(object: &Object) -> Option<Self> {
        // SAFETY: the loader reads the same tables.
        unsafe {
            let table = |tag| {
                let entries = (0..).map(|at| *object.dynamic.add(at));
                let [_, address] =
                    entries.take_while(|entry| entry[0] != 0).find(|it| it[0] == tag)?;
                // The loader relocates these only where the section is writable.
                Some(if address < object.base { object.base + address } else { address })
            };
            let hash = table(DT_GNU_HASH)? as *const u32;
            let [count, first, filter] = [0, 1, 2].map(|at| *hash.add(at) as usize);
            let buckets = hash.add(4 + 2 * filter);
            Some(Self {
                buckets: core::slice::from_raw_parts(buckets, count),
                chains: buckets.add(count).wrapping_sub(first),
                symbols: table(DT_SYMTAB)? as _,
                names: table(DT_STRTAB)? as _,
            })
        }
    }

    fn in_bucket(self, first: u32) -> impl Iterator<Item = &'static Symbol> {
        // SAFETY: a chain's last entry has its lowest bit set.
        let next = move |&at: &usize| unsafe {
            (*self.chains.wrapping_add(at) & 1 == 0).then_some(at + 1)
        };
        let chain = core::iter::successors((first != 0).then_some(first as usize), next);
        // SAFETY: a chain holds indexes of symbols.
        let symbols = chain.map(move |at| unsafe { &*self.symbols.add(at) });
        symbols.filter(|symbol| symbol.info & 0xf == STT_FUNC && symbol.section != 0)
    }

    pub(crate) fn functions(self) -> impl Iterator<Item = &'static Symbol> {
        self.buckets.iter().flat_map(move |&first| self.in_bucket(first))
    }

    /// Each version of a function.
    pub(crate) fn named(self, name: &[u8]) -> impl Iterator<Item = &'static Symbol> {
        let hash = name
            .iter()
            .fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let bucket =
            (hash as usize).checked_rem(self.buckets.len()).and_then(|at| self.buckets.get(at));
        self.in_bucket(bucket.copied().unwrap_or(0))
            .filter(move |symbol| self.name_of(symbol) == name)
    }

    pub(crate) fn name_of(self, symbol: &Symbol) -> &'static [u8] {
        // SAFETY: a symbol's name ends in a NUL.
        unsafe { crate::sys::until_nul(self.names.add(symbol.name as usize)) }
    }
}

/// The function that one of this library's would be without it.
pub(crate) struct Next {
    name: &'static CStr,
    found: AtomicUsize,
}

impl Next {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, found: AtomicUsize::new(0) }
    }

    /// 0 if there is none. The first answer stands, as the symbol may be redirected afterwards.
    pub(crate) fn address(&self) -> usize {
        if let found @ 1.. = self.found.load(Acquire) {
            return found;
        }
        let in_object = |object: &Object| {
            Some(
                object
                    .base
                    .wrapping_add(Exports::of(object)?.named(self.name.to_bytes()).next()?.value),
            )
        };
        let found = from_own().skip(1).find_map(in_object).unwrap_or(0);
        self.found.compare_exchange(0, found, AcqRel, Acquire).err().unwrap_or(found)
    }
}
