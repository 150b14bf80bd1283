//! Renders a snapshot as the files that a filesystem serves.

pub(crate) mod farms;
pub mod netdevs;
pub(crate) mod tree;
