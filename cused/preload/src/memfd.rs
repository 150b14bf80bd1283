//! A file whose bytes can never change.

use core::ptr;

use crate::sys::{self, File, Result};

/// A memfd of `size` bytes that starts and ends so.
pub(crate) fn sealed(size: usize, start: &[u8], end: &[u8]) -> Result<File> {
    const MFD_CLOEXEC_ALLOW_SEALING: usize = 3;
    /// Hardened hosts insist on it, and kernels before 6.3 refuse it.
    const MFD_NOEXEC_SEAL: usize = 8;
    const F_ADD_SEALS: usize = 1033;
    const SEAL_SHRINK_GROW_WRITE: usize = 0xe;
    let name = c"gpugate".as_ptr() as usize;
    // SAFETY: these touch only the new file, and read only what outlives them.
    unsafe {
        let create = |more| sys::call(sys::MEMFD_CREATE, [name, MFD_CLOEXEC_ALLOW_SEALING | more]);
        let file = File(create(MFD_NOEXEC_SEAL).or_else(|_| create(0))?);
        with_room(size, || {
            sys::call(sys::FTRUNCATE, [file.0, size])?;
            for (bytes, at) in [(start, 0), (end, size - end.len())] {
                sys::call(sys::PWRITE, [file.0, bytes.as_ptr() as usize, bytes.len(), at])?;
            }
            Ok(())
        })?;
        sys::call(sys::FCNTL, [file.0, F_ADD_SEALS, SEAL_SHRINK_GROW_WRITE])?;
        // Only a read-only open can be restored by CRIU, or be mapped before Linux 6.7.
        Ok(File::open(&[&sys::link_to(file.0)]).unwrap_or(file))
    }
}

/// `ulimit -f` counts a memfd too, and ends a process that goes past it. A soft limit is lifted
/// during `fill`.
fn with_room(size: usize, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    const RLIMIT_FSIZE: usize = 1;
    // SAFETY: each is null, or a soft and a hard limit that outlive the call.
    let limit = |new: *const [usize; 2], old: *mut [usize; 2]| unsafe {
        sys::call(sys::PRLIMIT, [0, RLIMIT_FSIZE, new as usize, old as usize])
    };
    let mut old = [usize::MAX; 2];
    // A sandbox may refuse the question.
    let _ = limit(ptr::null(), &raw mut old);
    if old[0] >= size {
        return fill();
    }
    limit(&[size, old[1]], ptr::null_mut()).or(Err(sys::EFBIG))?;
    let filled = fill();
    limit(&raw const old, ptr::null_mut()).and(filled)
}
