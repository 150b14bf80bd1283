//! Real NCCL on a pretend machine.
//!
//! ```text
//! find (the archive) -> link (with the stand-ins) -> Trial (its inputs) -> Outcome
//! ```
//!
//! The caller runs the trial's command with the machine's view as `/sys`.

#![forbid(unsafe_code)]

mod cpu_file;
mod find;
mod link;
mod log;
mod outcome;
mod trial;

pub use find::find;
pub use link::link;
pub use outcome::{Channel, Graph, Outcome, Rank, Route};
pub use trial::Trial;
