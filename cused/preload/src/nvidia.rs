//! NVIDIA's ioctls, and the device numbers that its libraries insist on.

use core::ffi::{c_int, c_ulong};
use core::sync::atomic::{AtomicU32, Ordering};

use crate::sys;
use crate::view::decimal;

/// In the upper half of the fourth argument, it tells the worker that the call is tagged.
const TAGGED: usize = 0x6770_7567 << 32;
const MAJOR: u32 = 195;
const CONTROL_MINOR: u32 = 255;

/// Those of type `F`, and UVM's bare ones.
pub(crate) fn is_ioctl(request: c_ulong) -> bool {
    let number = request & 0xffff_ffff;
    number >> 8 & 0xff == c_ulong::from(b'F')
        || matches!(number, 0x10..0x200 | 0x3000_0000..0x3000_0010)
}

/// Makes the call with a tag, by which the worker knows it again if the kernel restarts it.
///
/// # Safety
/// That of `ioctl(2)`.
#[allow(clippy::cast_possible_truncation, reason = "both architectures have 64 bits")]
pub(crate) unsafe fn call(fd: c_int, request: c_ulong, argument: usize) -> sys::Result {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let serial = TAGGED | CALLS.fetch_add(1, Ordering::Relaxed) as usize;
    // The count starts again after an exec, and thread ids are reused.
    let [seconds, nanoseconds] = sys::now();
    // SAFETY: the caller's promise. The kernel ignores the last three.
    let call = || unsafe {
        sys::call(
            sys::IOCTL,
            [sys::descriptor(fd), request as usize, argument, serial, seconds, nanoseconds],
        )
    };
    // The driver may hold a call for good, so a signal must be able to end the process. If its
    // handler has run instead, the call is made again, and the tag keeps it from running twice.
    match sys::terminable(call) {
        Err(sys::EINTR) => sys::without_signals(call),
        result => result,
    }
}

/// The numbers that the driver's own node of this name has.
pub(crate) fn numbers(name: &[u8], uvm_major: impl FnOnce() -> Option<u32>) -> Option<(u32, u32)> {
    match name.strip_prefix(b"nvidia")? {
        b"ctl" => Some((MAJOR, CONTROL_MINOR)),
        b"-uvm" => Some((uvm_major()?, 0)),
        digits => Some((MAJOR, decimal(digits)?)),
    }
}
