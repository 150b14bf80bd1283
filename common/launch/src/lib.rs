//! What `sysfsd run` and `cused run` share: running a command in namespaces of its own.
//!
//! ```text
//! supervisor (serves FUSE) -> keeper (owns the namespaces) -> CMD
//! ```
//!
//! The keeper is a process apart so that it outlives a SIGKILL of the supervisor and can still
//! clean up, and so that no process ever waits on a filesystem that it serves.

pub mod heap;
mod job;
pub mod kernel;
pub mod logging;
pub mod manual;
pub mod mounts;
pub mod network;
pub mod privileges;
pub mod process;
pub mod procfs;
pub mod seccomp;
pub mod selinux;

pub use job::{FAILED, Job, Sandbox};
