//! Verbs. Each is run from a copy whose header and deciding attributes are sealed.

pub(crate) mod doorbell;
mod shape;

use core::ffi::{c_int, c_ulong};

use self::shape::Shape;
use crate::{pages, sys};

/// `RDMA_VERBS_IOCTL`.
pub(crate) const IOCTL: c_ulong = 0xc018_1b01;

/// In the upper half of the fourth argument, it tells the worker's log why a verb is not sealed.
const UNSEALED: usize = 0x6770_7573 << 32;

const ATTR_CORE_IN: u16 = 0;
const ATTR_WRITE_CMD: u16 = 2;

/// No method has more, as the kernel has room for fewer ids.
const MAX_ATTRIBUTES: usize = 64;
const _: () = assert!(size_of::<[Attribute; MAX_ATTRIBUTES]>() <= pages::MARGIN);

/// `struct ib_uverbs_ioctl_hdr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Header {
    length: u16,
    object: u16,
    method: u16,
    count: u16,
    reserved: u64,
    driver: u32,
    reserved_too: u32,
}

/// `struct ib_uverbs_attr`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Attribute {
    id: u16,
    length: u16,
    flags: u16,
    reserved: u16,
    data: usize,
}

/// Makes the verb at `address`. One that cannot be sealed goes as it is, for the worker to judge.
///
/// # Safety
/// That of the ioctl. Signals must be held.
#[allow(clippy::cast_possible_truncation, reason = "both architectures have 64 bits")]
pub(crate) unsafe fn call(fd: c_int, address: usize, shelf: &pages::Shelf) -> sys::Result {
    let mut buffer = [Attribute::default(); MAX_ATTRIBUTES];
    let mut failure = None;
    if let Some((header, attributes)) = read(address, &mut buffer)
        && let Some(shape) = Shape::of(header, attributes)
        && let Ok(Some(slot)) =
            pages::take(shelf, &shape).inspect_err(|&errno| failure = Some(errno))
    {
        let rest = attributes.iter().enumerate().filter(|(_, one)| !shape.seals(one));
        let copies = slot.end as *mut Attribute;
        // SAFETY: the slot's margins are ours and large enough, and the copy asks of the kernel
        // just what the caller did.
        return unsafe {
            let head = shape.unsealed_head();
            head.as_ptr().copy_to_nonoverlapping((slot.start - head.len()) as *mut u8, head.len());
            rest.clone().enumerate().for_each(|(to, (_, one))| copies.add(to).write(*one));

            let result = sys::ioctl(fd, IOCTL, slot.end - shape.sealed_size());

            // New handles and output flags come back in the attributes, even on failure.
            for (from, (index, before)) in rest.enumerate() {
                let after = copies.add(from).read();
                if after != *before {
                    sys::write(address + size_with(index), &after)?;
                }
            }
            result
        };
    }
    let mark = failure.map_or(0, |errno| UNSEALED | errno.cast_unsigned() as usize);
    // SAFETY: the caller's own call. The kernel ignores the last argument.
    let result =
        unsafe { sys::call(sys::IOCTL, [sys::descriptor(fd), IOCTL as usize, address, mark]) };
    // Why it could not be sealed says more than its denial.
    result.map_err(|errno| failure.filter(|_| errno == sys::EPERM).unwrap_or(errno))
}

const fn size_with(attributes: usize) -> usize {
    size_of::<Header>() + attributes * size_of::<Attribute>()
}

fn read(address: usize, buffer: &mut [Attribute]) -> Option<(Header, &[Attribute])> {
    let mut header = Header::default();
    // SAFETY: it holds only numbers.
    unsafe { sys::read(address, &mut header) }.ok()?;
    let attributes = buffer.get_mut(..header.count.into())?;
    // SAFETY: so do they.
    unsafe { sys::read_on(address + size_with(0), attributes) }.ok()?;
    (usize::from(header.length) == size_with(attributes.len())).then_some((header, attributes))
}
