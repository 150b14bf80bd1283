//! Serves a view over FUSE. `cused run` uses this for its command's `/sys`.

mod fs;
mod readers;
mod view;

pub use readers::refuse_rdma_netlink;
pub use view::{Mounts, Server, View};
