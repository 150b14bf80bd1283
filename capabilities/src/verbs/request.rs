//! The layout that every verb shares: a header, then attributes.
//!
//! The kernel writes results into some attributes, so only the first few can be sealed. That is
//! enough: it refuses a repeated attribute, so a later one cannot override a sealed one.

use crate::{Denial, Memory, Policy};

/// `struct ib_uverbs_ioctl_hdr`.
pub(super) const HEADER_SIZE: usize = 24;
/// `struct ib_uverbs_attr`.
pub(super) const ATTRIBUTE_SIZE: usize = 16;
/// The kernel's limit is a page, and no method has nearly that many attributes.
const MAX_SIZE: usize = 4096;

/// An unsigned number of up to 8 bytes. Both supported architectures are little-endian.
fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn short(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// The header and the attributes of one `RDMA_VERBS_IOCTL`, copied from the caller's memory.
pub(super) struct VerbCall<'a> {
    pub(super) object: u16,
    pub(super) method: u16,
    /// The kernel refuses any but the device's own.
    pub(super) driver: u64,
    attributes: Vec<u8>,
    /// How many of the attributes, from the first on, a verdict may rest on.
    settled: usize,
    pub(super) policy: Policy,
    memory: &'a dyn Memory,
}

impl<'a> VerbCall<'a> {
    pub(super) fn read(
        policy: Policy,
        address: u64,
        memory: &'a dyn Memory,
    ) -> Result<Self, Denial> {
        let sealed = require_sealed(policy, memory, "header", address, HEADER_SIZE)?;
        let mut header = [0; HEADER_SIZE];
        read(memory, address, 0, &mut header)?;
        let (length, count) = (usize::from(short(&header, 0)), usize::from(short(&header, 6)));
        if length > MAX_SIZE || length != HEADER_SIZE + count * ATTRIBUTE_SIZE {
            return Err(Denial::Malformed("its length disagrees with its attributes"));
        }
        // A later kernel may give these a meaning that changes the verb.
        if number(&header[8..16]) != 0 || number(&header[20..24]) != 0 {
            return Err(Denial::UnknownMethod);
        }
        let mut attributes = vec![0; length - HEADER_SIZE];
        read(memory, address, HEADER_SIZE, &mut attributes)?;
        Ok(Self {
            object: short(&header, 2),
            method: short(&header, 4),
            driver: number(&header[16..20]),
            attributes,
            settled: count.min((sealed - HEADER_SIZE) / ATTRIBUTE_SIZE),
            policy,
            memory,
        })
    }

    /// An attribute's length and data. While any attribute can change, none is known to be absent.
    fn attribute(&self, id: u16) -> Result<Option<(usize, &[u8])>, Denial> {
        let mut found = self
            .attributes
            .chunks_exact(ATTRIBUTE_SIZE)
            .enumerate()
            .filter(|(_, attribute)| short(attribute, 0) == id);
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(Denial::Malformed("it repeats an attribute")),
            (Some((index, attribute)), _) if index < self.settled => {
                Ok(Some((short(attribute, 2).into(), &attribute[8..])))
            }
            (None, _) if self.settled * ATTRIBUTE_SIZE == self.attributes.len() => Ok(None),
            _ => Err(Denial::Unsealed {
                part: "deciding attribute",
                flaw: "it is not on the header's sealed page",
            }),
        }
    }

    pub(super) fn has(&self, id: u16) -> Result<bool, Denial> {
        Ok(self.attribute(id)?.is_some())
    }

    /// A mandatory attribute that is one number.
    pub(super) fn constant(&self, id: u16) -> Result<u64, Denial> {
        match self.attribute(id)? {
            Some((8, data)) => Ok(number(data)),
            _ => Err(Denial::Malformed("it lacks a mandatory attribute")),
        }
    }

    /// A field of an attribute that is a struct. The kernel takes what the struct lacks as zero.
    pub(super) fn field(&self, id: u16, Field { offset, size }: Field) -> Result<u64, Denial> {
        let Some((length, data)) = self.attribute(id)? else { return Ok(0) };
        let present = length.saturating_sub(offset).min(size);
        let mut field = [0; 8];
        if present > 0 && length > data.len() {
            let address = number(data).checked_add(offset as u64).ok_or(Denial::Unreadable)?;
            require_sealed(self.policy, self.memory, "deciding field", address, present)?;
            read(self.memory, address, 0, &mut field[..present])?;
        } else if present > 0 {
            // A struct this small travels in place of its pointer.
            field[..present].copy_from_slice(&data[offset..offset + present]);
        }
        Ok(number(&field))
    }
}

/// A number within a struct.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) offset: usize,
    pub(super) size: usize,
}

/// How many bytes from `address` on a verdict may rest on, which is at least `needed`.
fn require_sealed(
    policy: Policy,
    memory: &dyn Memory,
    part: &'static str,
    address: u64,
    needed: usize,
) -> Result<usize, Denial> {
    if policy.allow_unsealed {
        return Ok(usize::MAX);
    }
    let sealed = memory.sealed_bytes(address).map_err(|flaw| Denial::Unsealed { part, flaw })?;
    Some(usize::try_from(sealed).unwrap_or(usize::MAX))
        .filter(|&sealed| sealed >= needed)
        .ok_or(Denial::Unsealed { part, flaw: "it runs past the end of its sealed page" })
}

fn read(memory: &dyn Memory, base: u64, offset: usize, into: &mut [u8]) -> Result<(), Denial> {
    let address = base.checked_add(offset as u64).ok_or(Denial::Unreadable)?;
    (into.is_empty() || memory.read(address, into)).then_some(()).ok_or(Denial::Unreadable)
}
