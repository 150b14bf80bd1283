//! Machines as data.
//!
//! Data goes one way: [`load`] turns a source into the [`Snapshot`] of the selected devices, and
//! [`Tree::render`] turns that into the files that a filesystem serves.

#![forbid(unsafe_code)]

mod closure;
mod config_space;
mod description;
mod error;
mod farms;
mod host;
mod ids;
mod inventory;
mod mend;
mod node;
mod nvidia;
mod path;
mod selection;
mod snapshot;
mod source;
mod sysfs;
mod tree;
mod yaml;

pub use error::Error;
pub use host::LiveSysfs;
pub use ids::{BusId, DeviceNumber, Minor};
pub use node::{Attribute, Value};
pub use selection::Selection;
pub use snapshot::{Gpu, Snapshot, VerbsDevice};
pub use source::{Machine, capture, load};
pub use tree::{Content, Inode, InodeNumber, Tree};
