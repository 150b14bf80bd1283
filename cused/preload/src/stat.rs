//! `fstat` of a promoted fd, which shows the node that was opened rather than the real device.
//! `ibv_import_device` looks for those numbers in `/sys`.

use core::ffi::{c_int, c_void};

use crate::sys::{self, AT_FDCWD};

/// Of `st_mode` in `struct stat`, which is the same to glibc and the kernel.
const MODE_AT: usize = if cfg!(target_arch = "x86_64") { 24 } else { 16 };
const S_IFMT: u32 = 0o170_000;
const S_IFCHR: u32 = 0o020_000;

/// The worker opens a real file by the path that its node has in the container.
const LEASED: [&[u8]; 1] = [b"/dev/infiniband/uverbs"];

/// # Safety
/// That of `fstat(2)`.
#[cfg_attr(shared_object, unsafe(no_mangle))]
pub unsafe extern "C" fn fstat(fd: c_int, stat: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for `stat`, which the first call fills.
    sys::finish(|| unsafe {
        sys::call(sys::FSTAT, [sys::descriptor(fd), stat as usize])?;
        if stat.byte_add(MODE_AT).cast::<u32>().read_unaligned() & S_IFMT == S_IFCHR {
            // On failure the real file's answer stands.
            let _ = show_node(fd, stat);
        }
        Ok(0)
    })
}

unsafe fn show_node(fd: c_int, stat: *mut c_void) -> sys::Result {
    let (link, mut path) = (sys::link_to(sys::descriptor(fd)), [0_u8; 64]);
    // SAFETY: the last byte of `path` stays NUL, and the caller vouches for `stat`.
    unsafe {
        let (into, room) = (path.as_mut_ptr() as usize, path.len() - 1);
        sys::call(sys::READLINKAT, [AT_FDCWD, link.as_ptr() as usize, into, room])?;
        if !LEASED.iter().any(|prefix| path.starts_with(prefix)) {
            return Ok(0);
        }
        sys::call(sys::NEWFSTATAT, [AT_FDCWD, path.as_ptr() as usize, stat as usize])
    }
}

/// Its other names. Programs built before glibc 2.33 pass a version first, of which there is one.
macro_rules! aliases {
    ($($name:ident($($version:ident)?);)*) => {$(
        /// # Safety
        /// That of `fstat(2)`.
        #[cfg_attr(shared_object, unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($version: c_int,)? fd: c_int, stat: *mut c_void) -> c_int {
            // SAFETY: the caller's promise.
            unsafe { fstat(fd, stat) }
        }
    )*};
}

aliases! {
    fstat64();
    __fxstat(_version);
    __fxstat64(_version);
}
