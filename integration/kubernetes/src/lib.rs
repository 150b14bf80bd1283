//! The device plugin: it offers kubelet what sysfsd finds, and turns each allocation into a lease,
//! or into a view when sysfsd serves alone. It is also a driver for Dynamic Resource Allocation.
//! See `docs/kubernetes.md` and `docs/dra.md`.
//!
//! The plugin keeps no state. What is held is in the daemons' labels, and by whom in kubelet's checkpoint.

mod allocator;
pub mod api;
mod checkpoint;
mod collect;
mod daemons;
mod dra;
mod listening;
mod node;
mod plugin;
mod profile;
mod register;
mod retry_log;
mod serve;
mod slices;
mod translate;

pub use serve::serve;
