//! Gives a container its GPUs and RDMA NICs, and no others, through devices that filter ioctls.
//!
//! A module uses only those on lower lines, which `tests/layers.rs` checks:
//!
//! ```text
//! cli
//! slurm, migration     a Slurm step's way into a lease of the daemon's; moving a container
//! run, daemon          the two ways to hold a lease
//! checkpoint           saving a lease, and restoring its job on other devices
//! worker               a lease's process: threads, dispatch, trace, confinement
//! families             nvidia/, verbs/: a driver's nodes, trapped ioctls, verdicts and files
//! transport, seccomp   how a request reaches the worker; the container's filter
//! lease                what is granted, and the one description of what a container gets
//! sys                  thin wrappers of system calls, and all `unsafe` code
//! ```

mod checkpoint;
mod cli;
mod daemon;
mod families;
mod lease;
mod migration;
mod run;
mod seccomp;
mod slurm;
mod sys;
mod transport;
mod worker;

pub use cli::main;
