//! Machines as data.
//!
//! Data goes one way: [`load`] turns a source into the [`Snapshot`] of the selected devices, and
//! [`Tree::render`] turns that into the files that a filesystem serves. Reports start from a
//! [`survey::Survey`] of the snapshot.

#![forbid(unsafe_code)]

mod assume;
mod build;
mod capture;
mod catalog;
mod check;
mod closure;
mod config_space;
mod cpu;
mod cpuset;
mod description;
mod diff;
mod error;
mod farms;
mod gpu;
mod host;
mod ids;
mod import;
mod input;
mod inventory;
mod limits;
mod link;
mod mend;
pub mod netdevs;
mod node;
mod nvidia;
mod output;
mod path;
mod presets;
pub mod remap;
mod selection;
mod snapshot;
mod source;
pub mod survey;
mod sysfs;
mod tree;
mod what_if;
mod yaml;

pub use capture::capture;
pub use check::{Finding, Severity};
pub use cpu::{Arch, Cpu};
pub use diff::{Change, diff};
pub use error::Error;
pub use gpu::{C2c, ComputeCapability, Gpu, NvLinks};
pub use host::LiveSysfs;
pub use ids::{BusId, DeviceNumber, Minor};
pub use import::xml::plain_xml;
pub use input::{read_text, read_text_within};
pub use link::Link;
pub use node::{Attribute, Value};
pub use output::{create_dirs, save, sync_parent};
pub use presets::{PRESETS, Preset};
pub use selection::Selection;
pub use snapshot::{Snapshot, VerbsDevice};
pub use source::{Machine, load, load_probed};
pub use tree::{Content, Inode, InodeNumber, Tree};
pub use what_if::Narrowing;
pub use yaml::read as read_yaml;
