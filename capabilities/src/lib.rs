//! What a lease may ask of a driver.
//!
//! [`Driver::decide`] takes an ioctl and a lease's [`Capabilities`] to a [`Verdict`]. It does no
//! I/O: the caller's memory comes in through [`Memory`].

#![forbid(unsafe_code)]

mod set;
mod verbs;
mod verdict;

pub use set::{Capabilities, Capability};
pub use verdict::{Decision, Denial, Verdict};

/// An ioctl, as its caller's registers give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ioctl {
    /// The request number.
    pub number: u32,
    /// The argument, usually an address in the caller.
    pub argument: u64,
}

/// The caller's address space.
pub trait Memory {
    /// Fills all of `into` from `address`, or returns false.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

/// A kind of device file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// `/dev/infiniband/uverbsN`.
    Verbs,
}

impl Driver {
    /// Every ioctl number that the driver acts on. The seccomp profile must trap them all.
    pub fn ioctls(self) -> &'static [u32] {
        match self {
            Self::Verbs => &[verbs::IOCTL],
        }
    }

    /// Looks a request up in the driver's table.
    pub fn decide(self, granted: Capabilities, ioctl: Ioctl, memory: &dyn Memory) -> Decision {
        match self {
            Self::Verbs => verbs::decide(granted, ioctl, memory),
        }
    }
}
