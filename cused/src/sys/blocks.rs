//! Memory for the worker's stacks and for the buffers that it shows the driver.
//!
//! UVM holds its caller's `mmap_lock` for reading through a slow call. An `mmap` or `munmap` in the
//! worker would wait for that call, and every other UVM call would then queue behind it. So a
//! worker with a GPU maps its blocks before it serves, and none is ever unmapped.

use std::ptr;
use std::sync::Mutex;

use capabilities::nvidia::MAX_BUFFER;
use nix::errno::Errno;
use service::lock;

/// The largest page size.
const GUARD: usize = 64 << 10;
const STRIDE: usize = GUARD + Block::SIZE;

/// The address of each block that is not in use. The most recently freed is last.
static FREE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Maps this many more blocks. A block takes no memory until it is used.
pub(crate) fn reserve(count: usize) -> Result<(), Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let size = count * STRIDE + GUARD;
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let region = unsafe { libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0) };
    if region == libc::MAP_FAILED {
        return Err(Errno::last());
    }
    for start in (0..count).map(|index| region.wrapping_byte_add(index * STRIDE + GUARD)) {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies in the new mapping.
        Errno::result(unsafe { libc::mprotect(start, Block::SIZE, access) })?;
        lock(&FREE).push(start.expose_provenance());
    }
    Ok(())
}

/// Writable bytes between two inaccessible pages. A block is used from its end.
pub(crate) struct Block {
    start: usize,
    used: usize,
}

impl Block {
    pub(crate) const SIZE: usize = MAX_BUFFER;

    /// A block of which the last `used` bytes are wanted.
    pub(crate) fn take(used: usize) -> Result<Self, Errno> {
        assert!(used <= Self::SIZE);
        loop {
            if let Some(start) = lock(&FREE).pop() {
                return Ok(Self { start, used });
            }
            reserve(1)?;
        }
    }

    /// How many bytes were wanted.
    pub(crate) fn len(&self) -> usize {
        self.used
    }

    /// The first of the wanted bytes.
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start + Self::SIZE - self.used)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.used > GUARD {
            let start = ptr::with_exposed_provenance_mut(self.start);
            // SAFETY: the block is ours. Unlike `munmap`, this only reads the address space.
            unsafe { libc::madvise(start, Self::SIZE, libc::MADV_DONTNEED) };
        }
        lock(&FREE).push(self.start);
    }
}

#[test]
fn the_kernel_reads_a_block_to_its_end_and_no_further() {
    let (block, (_reader, pipe)) = (Block::take(8).unwrap(), nix::unistd::pipe().unwrap());
    let fd = std::os::fd::AsRawFd::as_raw_fd(&pipe);
    // SAFETY: the kernel checks the address.
    let read_at = |at| Errno::result(unsafe { libc::write(fd, block.as_ptr().add(at).cast(), 1) });
    assert_eq!([read_at(7), read_at(8)], [Ok(1), Err(Errno::EFAULT)]);
}
