//! The CUSE transport: opens, closes, polls, and the ioctls of a container that lacks the profile.

mod channel;
mod numbering;
mod polls;
mod serve;
pub(super) mod wire;

pub(crate) use self::channel::{Channel, open_channel};
pub(crate) use self::numbering::{Numbering, Reservations};
pub(crate) use self::polls::Polls;
pub(crate) use self::serve::CuseTransport;
