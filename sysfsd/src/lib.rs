//! Serves a view over FUSE. `cused run` uses this for its command's `/sys`.

pub mod daemon;
mod filesystem;
mod fs;
mod namespaces;
mod net_fs;
mod readers;
mod resume;
mod values;
mod view;

pub use readers::{node_names, refuse_rdma_netlink};
pub use view::{Mounts, Server, View};
