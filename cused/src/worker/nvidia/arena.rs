//! The only memory of the worker's that the driver is shown.
//!
//! Each buffer ends where an inaccessible page begins. Should a table give too small a size, the
//! driver fails with EFAULT, and reads or writes nothing else.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use capabilities::nvidia::Call;
use nix::errno::Errno;

use crate::worker::blocks::Block;

/// Makes the call on a real file. Its buffers then hold the driver's answer.
pub(crate) fn run(call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
    let blocks = call.buffers().map(|bytes| Block::take(bytes.len()));
    let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
    call.link(|index, _| blocks[index].as_ptr() as u64);
    let number = call.number();
    ioctl(file, number, blocks.into_iter().zip(call.buffers()).collect())
}

/// The same, for an ioctl whose argument holds no pointer.
pub(super) fn run_flat(number: u32, bytes: &mut [u8], file: BorrowedFd<'_>) -> Result<i32, Errno> {
    ioctl(file, number, vec![(Block::take(bytes.len())?, bytes)])
}

/// Each buffer comes with a block that was taken for its size. The first is the argument.
fn ioctl(
    file: BorrowedFd<'_>,
    number: u32,
    mut buffers: Vec<(Block, &mut [u8])>,
) -> Result<i32, Errno> {
    let argument = buffers.first().ok_or(Errno::EINVAL)?.0.as_ptr();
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
