//! Loaded into every process of a lease, through `/etc/ld.so.preload`.
//!
//! It is untrusted: bypassing it may make a call fail, and never makes one pass. It keeps no
//! state, so it is safe across threads, fork and signal handlers.

#![no_std]
#![allow(unsafe_code)]

use core::ffi::{c_int, c_long, c_ulong, c_void};
use core::ptr;

#[cfg(target_arch = "x86_64")]
const SYS_IOCTL: c_long = 16;
#[cfg(target_arch = "aarch64")]
const SYS_IOCTL: c_long = 29;
const SIG_SETMASK: c_int = 2;
const EACCES: c_int = 13;

const RDMA_VERBS_IOCTL: c_ulong = 0xc018_1b01;
const DRIVER_RXE: u32 = 14;
const CMD_POST_SEND: u32 = 28;

type SignalSet = [u64; 16];

// All in glibc since 2.2.
unsafe extern "C" {
    fn __errno_location() -> *mut c_int;
    fn __write(fd: c_int, buffer: *const c_void, count: usize) -> isize;
    fn sigprocmask(how: c_int, new: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

/// Holds signals during a verb. A trapped call can be interrupted, and the driver's own cannot, so
/// its callers do not expect EINTR.
///
/// # Safety
/// That of `ioctl(2)`. Both architectures pass a variadic argument as they do a fixed one.
#[cfg_attr(shared_object, unsafe(no_mangle))]
pub unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller's own call, passed on.
    #[allow(clippy::cast_possible_truncation, reason = "the kernel returns an int")]
    let call = || unsafe { syscall(SYS_IOCTL, c_long::from(fd), request, argument) } as c_int;
    if request & 0xffff_ffff != RDMA_VERBS_IOCTL {
        return call();
    }
    let mut old: SignalSet = [0; 16];
    // SAFETY: both sets are as large as glibc's.
    unsafe { sigprocmask(SIG_SETMASK, &[u64::MAX; 16], &raw mut old) };
    let result = call();
    // SAFETY: as above. A handler that runs now must not change the call's errno.
    unsafe {
        let errno = *__errno_location();
        sigprocmask(SIG_SETMASK, &raw const old, ptr::null_mut());
        *__errno_location() = errno;
    }
    result
}

/// The `write()` with which soft-RoCE tells the kernel of new work.
#[repr(C)]
#[derive(Clone, Copy)]
struct Doorbell {
    command: u32,
    in_words: u16,
    out_words: u16,
    response: u64,
    rest: [u32; 4],
}

#[repr(C)]
struct Attribute {
    id: u16,
    length: u16,
    flags: u16,
    reserved: u16,
    data: u64,
}

/// `struct ib_uverbs_ioctl_hdr`, for the device's method INVOKE_WRITE.
#[repr(C)]
struct InvokeWrite {
    length: u16,
    object_and_method: [u16; 2],
    count: u16,
    reserved: u64,
    driver: [u32; 2],
    attributes: [Attribute; 3],
}

/// Rings soft-RoCE's doorbell by ioctl once the kernel has refused the write, as it does on a
/// file that another process opened. Every other write is untouched.
///
/// # Safety
/// That of `write(2)`.
#[cfg_attr(shared_object, unsafe(no_mangle))]
pub unsafe extern "C" fn write(fd: c_int, buffer: *const c_void, count: usize) -> isize {
    // SAFETY: the caller's own call, passed on.
    let written = unsafe { __write(fd, buffer, count) };
    // SAFETY: errno is this thread's.
    if written >= 0 || count != size_of::<Doorbell>() || unsafe { *__errno_location() } != EACCES {
        return written;
    }
    // SAFETY: the caller vouches for `count` bytes.
    let doorbell = unsafe { buffer.cast::<Doorbell>().read_unaligned() };
    if (doorbell.command, doorbell.in_words, doorbell.out_words) != (CMD_POST_SEND, 8, 1) {
        return written;
    }

    let attribute = |id, length, data| Attribute { id, length, flags: 1, reserved: 0, data };
    let mut request = InvokeWrite {
        length: 24 + 3 * 16,
        object_and_method: [0, 0],
        count: 3,
        reserved: 0,
        driver: [DRIVER_RXE, 0],
        attributes: [
            attribute(2, 8, CMD_POST_SEND.into()), // WRITE_CMD
            attribute(0, 24, buffer as u64 + 8),   // CORE_IN: all but the header
            attribute(1, 4, doorbell.response),    // CORE_OUT
        ],
    };
    // SAFETY: the request points only to the caller's buffer, and to the response that it names.
    if unsafe { ioctl(fd, RDMA_VERBS_IOCTL, (&raw mut request).cast()) } == 0 {
        count.cast_signed()
    } else {
        -1
    }
}

#[cfg(shared_object)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
