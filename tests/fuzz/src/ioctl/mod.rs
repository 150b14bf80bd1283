//! An ioctl, with the memory of its caller.
//!
//! An input is a header of [`HEADER`] bytes and then that memory, which goes on in zeros.

mod nvidia;
mod verbs;

use std::cell::RefCell;
use std::ops::Range;

use capabilities::{Ioctl, Memory};

const HEADER: usize = 32;
const BASE: u64 = 0x1_0000;
const MAPPED: u64 = 4 << 20;

struct Input<'a> {
    is_verbs: bool,
    /// Picks the driver's version, the lease's capabilities and the like.
    choices: [u8; 3],
    ioctl: Ioctl,
    /// For verbs, what is sealed. For NVIDIA, what the driver writes.
    extra: [u8; 16],
    memory: &'a [u8],
}

impl<'a> Input<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, memory) = bytes.split_first_chunk::<HEADER>()?;
        Some(Self {
            is_verbs: header[0] & 1 == 1,
            choices: *header[1..].first_chunk()?,
            ioctl: Ioctl {
                number: u32::from_le_bytes(*header[4..].first_chunk()?),
                argument: u64::from_le_bytes(*header[8..].first_chunk()?),
            },
            extra: *header.last_chunk()?,
            memory,
        })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Ioctl { number, argument } = self.ioctl;
        let (kind, number, argument) =
            ([self.is_verbs.into()], number.to_le_bytes(), argument.to_le_bytes());
        [&kind[..], &self.choices, &number, &argument, &self.extra, self.memory].concat()
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    [nvidia::seeds(), verbs::seeds()].concat()
}

pub(crate) fn run(input: &[u8]) -> bool {
    Input::parse(input)
        .is_some_and(|input| if input.is_verbs { verbs::run(&input) } else { nvidia::run(&input) })
}

#[derive(Default)]
struct Caller<'a> {
    bytes: &'a [u8],
    sealed: Vec<Range<u64>>,
    reads: RefCell<Vec<Range<u64>>>,
}

impl Memory for Caller<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let end = address.saturating_add(into.len() as u64);
        if address < BASE || end > BASE + MAPPED {
            return false;
        }
        self.reads.borrow_mut().push(address..end);
        let from = self.bytes.get(usize::try_from(address - BASE).unwrap()..).unwrap_or_default();
        let (known, rest) = into.split_at_mut(from.len().min(into.len()));
        known.copy_from_slice(&from[..known.len()]);
        rest.fill(0);
        true
    }

    fn sealed_bytes(&self, address: u64) -> Result<u64, &'static str> {
        let range = self.sealed.iter().find(|range| range.contains(&address));
        range.map(|range| range.end - address).ok_or("it is not sealed")
    }
}
