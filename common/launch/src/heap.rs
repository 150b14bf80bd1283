//! Keeps glibc's allocator from holding on to memory. Other C libraries need no help.

#![allow(unsafe_code)]

/// Call it before any thread is started.
pub fn keep_small() {
    // SAFETY: these only set numbers.
    #[cfg(target_env = "gnu")]
    unsafe {
        // Left alone, this rises to the size of the 16 MiB buffer that each FUSE thread has and
        // barely touches. The next ones would then be cleared, and so take real memory.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        // Only the first arena can be trimmed to its end.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Grows the heap by this many untouched bytes, and keeps them, so that allocations up to that
/// total change no mapping.
pub fn reserve(bytes: i32) {
    // SAFETY: these only set numbers, and the block is freed unused.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TOP_PAD, bytes);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes.saturating_mul(3));
        libc::free(std::hint::black_box(libc::malloc(1 << 20)));
    }
}

/// Returns the heap's free memory to the kernel.
pub fn trim() {
    // SAFETY: always sound.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
