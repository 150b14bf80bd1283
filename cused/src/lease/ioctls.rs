//! Sets of ioctl numbers.

use capabilities::nvidia::Numbers;
use serde::{Deserialize, Serialize};

/// The ioctl numbers whose bits under `mask` are `value`, and that have one of the bits of
/// `any_of`, unless that is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct IoctlSet {
    pub(crate) mask: u32,
    pub(crate) value: u32,
    pub(crate) any_of: u32,
}

impl IoctlSet {
    pub(crate) fn exactly(number: u32) -> Self {
        Self { mask: u32::MAX, value: number, any_of: 0 }
    }
}

impl From<Numbers> for IoctlSet {
    fn from(Numbers { mask, value, any_of, .. }: Numbers) -> Self {
        Self { mask, value, any_of }
    }
}
