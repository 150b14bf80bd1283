//! Ioctls that show a driver none of the worker's memory but their own buffers.
//!
//! Each buffer ends where an inaccessible page begins. Should a table give too small a size, the
//! driver fails with EFAULT, and reads or writes nothing else.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

use super::blocks::Block;

/// Makes an ioctl that has no argument.
pub(crate) fn without_argument(file: BorrowedFd<'_>, number: u32) -> Result<i32, Errno> {
    // SAFETY: the driver is given no address.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), number.into(), 0) })
}

/// Makes an ioctl whose argument holds no pointer. `bytes` then holds the driver's answer.
pub(crate) fn flat(file: BorrowedFd<'_>, number: u32, bytes: &mut [u8]) -> Result<i32, Errno> {
    linked(file, number, vec![(Block::take(bytes.len())?, bytes)])
}

/// Makes an ioctl whose argument is the first of `buffers`. Each buffer is copied to its block and
/// back, and any pointer in a buffer must lead to one of the blocks.
pub(crate) fn linked(
    file: BorrowedFd<'_>,
    number: u32,
    mut buffers: Vec<(Block, &mut [u8])>,
) -> Result<i32, Errno> {
    let argument = buffers.first().ok_or(Errno::EINVAL)?.0.as_ptr();
    assert!(buffers.iter().all(|(block, bytes)| block.len() == bytes.len()));
    // SAFETY: each block has room for its buffer, and every pointer in them leads to another.
    unsafe {
        for (block, bytes) in &buffers {
            block.as_ptr().copy_from(bytes.as_ptr(), bytes.len());
        }
        let result = Errno::result(libc::ioctl(file.as_raw_fd(), number.into(), argument));
        for (block, bytes) in &mut buffers {
            block.as_ptr().copy_to(bytes.as_mut_ptr(), bytes.len());
        }
        result
    }
}
