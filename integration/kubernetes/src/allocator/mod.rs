//! Which devices each resource offers, and which of them a container should get.
//!
//! This folder does no I/O and knows no protobuf or gRPC type, so any front end can use it: the
//! caller fills in a [`Stock`], and translates the answers for its own protocol.

#[cfg(test)]
pub(crate) mod fixtures;
mod grant;
mod groups;
mod ids;
mod offer;
mod prefer;
mod renames;
mod slot;

pub(crate) use self::grant::Grant;
pub(crate) use self::groups::Groups;
pub(crate) use self::offer::{Offer, Stock};
pub(crate) use self::prefer::{Demand, prefer};
pub(crate) use self::slot::Slot;
