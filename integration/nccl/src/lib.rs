//! Real NCCL on a pretend machine.
//!
//! ```text
//! find (the archive) -> link (with the stubs) -> NcclRun (its inputs) -> Outcome
//! ```
//!
//! The caller starts the run's command with the machine's view as `/sys`.

#![forbid(unsafe_code)]

mod cpu_file;
mod find;
mod link;
mod log;
mod outcome;
mod run;

pub use find::find;
pub use link::link;
pub use outcome::{Channel, Graph, Outcome, Rank, Route};
pub use run::NcclRun;
#[doc(hidden)]
pub use run::NcclRun as Trial;
