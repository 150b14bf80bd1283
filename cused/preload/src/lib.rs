//! Loaded into every process of a lease, through `/etc/ld.so.preload`.
//!
//! It is untrusted: bypassing it may make a call fail, and never makes one pass. It allocates
//! nothing and uses no thread-local state, so any thread, forked child or signal handler may call it.

#![no_std]
#![allow(unsafe_code)]

mod deepbind;
mod lock;
mod memfd;
#[cfg(shared_object)]
mod memory;
mod netlink;
mod nvidia;
mod pages;
mod stat;
mod symbols;
mod sys;
mod verbs;
mod view;
mod window;

use core::ffi::{c_int, c_ulong, c_void};

pub use self::deepbind::dlopen;
pub use self::netlink::{sendmsg, socket};
pub use self::stat::*;
pub use self::verbs::doorbell::write;

/// Seals verbs, and tags NVIDIA's ioctls. Every other ioctl is untouched.
///
/// # Safety
/// That of `ioctl(2)`. Both architectures pass a variadic argument as they do a fixed one.
#[cfg_attr(shared_object, unsafe(no_mangle))]
pub unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let argument = argument as usize;
    // SAFETY: the caller's own call, passed on.
    sys::finish(|| unsafe {
        if request & 0xffff_ffff == verbs::IOCTL {
            sys::without_signals(|| verbs::call(fd, argument, &pages::ORDINARY))
        } else if nvidia::is_ioctl(request) {
            nvidia::call(fd, request, argument)
        } else {
            sys::ioctl(fd, request, argument)
        }
    })
}

#[cfg(shared_object)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
