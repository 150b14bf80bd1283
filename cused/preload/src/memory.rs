//! The functions that the compiler expects of libc, private to this library.
//!
//! glibc picks its own by CPU while it is being relocated, and a library that names no dependency
//! may be relocated first. Volatile accesses keep each loop from being compiled into a call to itself.

use core::ffi::c_int;

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    // SAFETY: that of `memcpy`.
    (0..count).for_each(|at| unsafe { to.add(at).write_volatile(from.add(at).read()) });
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: c_int, count: usize) -> *mut u8 {
    // SAFETY: that of `memset`.
    (0..count).for_each(|at| unsafe { to.add(at).write_volatile(byte.to_le_bytes()[0]) });
    to
}

unsafe extern "C" fn differ(left: *const u8, right: *const u8, count: usize) -> c_int {
    // SAFETY: that of `bcmp`.
    (0..count).any(|at| unsafe { left.add(at).read_volatile() != right.add(at).read() }).into()
}

core::arch::global_asm!(
    ".globl memcpy, memset, bcmp",
    ".hidden memcpy, memset, bcmp",
    ".set memcpy, {}",
    ".set memset, {}",
    ".set bcmp, {}",
    sym copy,
    sym fill,
    sym differ,
);
