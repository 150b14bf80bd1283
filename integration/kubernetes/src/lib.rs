//! The device plugin: it offers kubelet what sysfsd finds, and turns each allocation into a lease,
//! or into a view when sysfsd serves alone. See `docs/kubernetes.md`.
//!
//! It keeps no state. What is held is in the daemons' labels, and by whom in kubelet's checkpoint.

pub mod api;
mod checkpoint;
mod collect;
mod daemons;
mod node;
mod offer;
mod plugin;
mod prefer;
mod profile;
mod register;
mod serve;
mod slot;
mod trouble;

pub use serve::serve;
