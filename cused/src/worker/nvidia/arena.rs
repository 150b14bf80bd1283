//! The only memory of the worker's that the driver is shown.
//!
//! Each buffer ends where an inaccessible page begins. Should a table give too small a size, the
//! driver fails with EFAULT, and reads or writes nothing else.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use capabilities::nvidia::{Call, MAX_BUFFER, MAX_BUFFERS};
use nix::errno::Errno;

/// The largest page size.
const GUARD: usize = 64 << 10;
const STRIDE: usize = MAX_BUFFER + GUARD;

struct Arena(*mut u8);

impl Arena {
    fn new() -> Result<Self, Errno> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), MAX_BUFFERS * STRIDE, libc::PROT_NONE, flags, -1, 0)
        };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        let arena = Self(start.cast());
        for index in 0..MAX_BUFFERS {
            let room = arena.place(index, MAX_BUFFER).cast();
            // SAFETY: the range lies in the new mapping.
            Errno::result(unsafe {
                libc::mprotect(room, MAX_BUFFER, libc::PROT_READ | libc::PROT_WRITE)
            })?;
        }
        Ok(arena)
    }

    /// Where a buffer starts. It is followed by `size` accessible bytes.
    fn place(&self, index: usize, size: usize) -> *mut u8 {
        assert!(index < MAX_BUFFERS && size <= MAX_BUFFER);
        self.0.wrapping_add(index * STRIDE + MAX_BUFFER - size)
    }

    fn run(&self, call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
        call.link(|index, size| self.place(index, size) as u64);
        let number = call.number().into();
        let mut buffers: Vec<_> = call
            .buffers()
            .enumerate()
            .map(|(index, bytes)| (self.place(index, bytes.len()), bytes))
            .collect();
        let argument = buffers.first().ok_or(Errno::EINVAL)?.0;
        // SAFETY: each place has room for its buffer, and every pointer in them leads to another.
        unsafe {
            buffers.iter().for_each(|(place, bytes)| place.copy_from(bytes.as_ptr(), bytes.len()));
            let result = Errno::result(libc::ioctl(file.as_raw_fd(), number, argument));
            buffers
                .iter_mut()
                .for_each(|(place, bytes)| place.copy_to(bytes.as_mut_ptr(), bytes.len()));
            result
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no call is using it.
        unsafe { libc::munmap(self.0.cast(), MAX_BUFFERS * STRIDE) };
    }
}

/// Makes the call on a real file. Its buffers then hold the driver's answer.
pub(crate) fn run(call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
    thread_local!(static ARENA: RefCell<Option<Arena>> = const { RefCell::new(None) });
    ARENA.with_borrow_mut(|arena| match arena {
        Some(arena) => arena.run(call, file),
        None => arena.insert(Arena::new()?).run(call, file),
    })
}
