//! Soft-RoCE's doorbell.

use core::ffi::{c_int, c_void};

use super::{ATTR_CORE_IN, ATTR_WRITE_CMD, Attribute, Header};
use crate::{pages, sys};

const ATTR_CORE_OUT: u16 = 1;
const DRIVER_RXE: u32 = 14;
const CMD_POST_SEND: u32 = 28;

/// The `write()` with which soft-RoCE tells the kernel of new work.
#[repr(C)]
#[derive(Clone, Copy)]
struct Doorbell {
    command: u32,
    in_words: u16,
    out_words: u16,
    response: usize,
    rest: [u32; 4],
}

/// The device's method INVOKE_WRITE.
#[repr(C)]
struct InvokeWrite(Header, [Attribute; 3]);

/// Rings the doorbell by ioctl once the kernel has refused the write, as it does on a file that
/// another process opened. Every other write is untouched.
///
/// # Safety
/// That of `write(2)`.
#[cfg_attr(shared_object, unsafe(no_mangle))]
pub unsafe extern "C" fn write(fd: c_int, buffer: *const c_void, count: usize) -> isize {
    // SAFETY: the caller's own call, passed on.
    let written = unsafe { sys::__write(fd, buffer, count) };
    if written >= 0 || count != size_of::<Doorbell>() || sys::errno() != sys::EACCES {
        return written;
    }
    // SAFETY: the caller vouches for `count` bytes.
    let doorbell = unsafe { buffer.cast::<Doorbell>().read_unaligned() };
    if (doorbell.command, doorbell.in_words, doorbell.out_words) != (CMD_POST_SEND, 8, 1) {
        return written;
    }

    let attribute = |id, length, data| Attribute { id, length, flags: 1, reserved: 0, data };
    let mut request = InvokeWrite(
        Header { length: 24 + 3 * 16, count: 3, driver: DRIVER_RXE, ..Header::default() },
        [
            attribute(ATTR_WRITE_CMD, 8, CMD_POST_SEND as usize),
            // All but the command's own header.
            attribute(ATTR_CORE_IN, 24, buffer as usize + 8),
            attribute(ATTR_CORE_OUT, 4, doorbell.response),
        ],
    );
    // SAFETY: the request points only to the caller's buffer, and to the response that it names.
    let ring = || unsafe { super::call(fd, (&raw mut request) as usize, &pages::FREQUENT) };
    if sys::finish(|| sys::without_signals(ring)) == 0 { count.cast_signed() } else { -1 }
}
