//! Machines as data.
//!
//! Data goes one way: [`load`] turns a source into the [`Snapshot`] of the selected devices, and
//! [`Tree::render`] turns that into the files that a filesystem serves. Reports start from a
//! [`survey::Survey`] of the snapshot.
//!
//! A module imports only from lower lines:
//!
//! ```text
//! export          Snapshot -> NCCL's and hwloc's XML, or a description
//! join            several files about one machine -> one Snapshot
//! analysis        survey, check, diff and what-if
//! view            Snapshot -> symlink farms -> Tree
//! source, remap   each kind of input -> Snapshot; manifests and their pairing
//! model           Snapshot and its parts, and the closure of the selected devices
//! yaml            YAML within limits
//! input, output   reading and writing whole files
//! error
//! ```

#![forbid(unsafe_code)]

mod analysis;
mod error;
mod export;
mod input;
mod join;
mod model;
mod output;
pub mod remap;
mod source;
mod view;
mod yaml;

pub use analysis::check::{Finding, Severity};
pub use analysis::diff::{Change, diff};
pub use analysis::survey;
pub use analysis::what_if::Narrowing;
pub use error::Error;
pub use export::Export;
pub use input::{read_text, read_text_within};
pub use join::{load, load_probed, load_with};
pub use model::cpu::{Arch, Cpu};
pub use model::gpu::{C2c, ComputeCapability, Gpu, MigInstance, NvLinks};
pub use model::ids::{BusId, DeviceNumber, Minor};
pub use model::link::Link;
pub use model::nic_identity::NicIdentity;
pub use model::node::{Attribute, Value};
pub use model::selection::Selection;
pub use model::snapshot::{Snapshot, VerbsDevice};
pub use output::{create_dirs, save, save_with, sync_parent};
pub use source::capture::capture;
pub use source::host::{LiveNic, LiveSysfs};
pub use source::import::xml::plain_xml;
pub use source::machine::Machine;
pub use source::presets::{PRESETS, Preset};
pub use view::netdevs;
pub use view::tree::{Content, Inode, InodeNumber, Tree};
pub use yaml::read as read_yaml;
