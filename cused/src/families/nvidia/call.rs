//! Making a checked call on a real file.

use std::os::fd::BorrowedFd;

use capabilities::nvidia::Call;
use nix::errno::Errno;

use crate::sys::blocks::Block;
use crate::sys::ioctl;

/// The call's buffers then hold the driver's answer.
pub(super) fn run(call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
    let blocks = call.buffers().map(|bytes| Block::take(bytes.len()));
    let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
    call.link(|index, _| blocks[index].as_ptr() as u64);
    let number = call.number();
    ioctl::linked(file, number, blocks.into_iter().zip(call.buffers()).collect())
}
