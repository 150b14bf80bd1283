//! Saving a lease, and bringing its job back on other devices. See `docs/restore.md`.
//!
//! ```text
//! save:    lease -> manifest; GPU state -> the job's memory; by CRIU the job -> images
//! restore: manifest + devices on offer -> pairs -> lease; images -> job -> reattach -> GPU state
//! ```

mod criu;
mod cuda;
mod dump_record;
mod reattach;
mod restore;
mod running;
mod save;

pub(crate) use self::criu::{Images, last_errors};
pub(crate) use self::cuda::{Suspended, gpu_pairs, libcuda_of, resume_restored};
pub(crate) use self::dump_record::{ContainerRecord, DumpRecord};
pub(crate) use self::reattach::{reattach, require_support};
pub(crate) use self::restore::{MapOption, Offer, Plan, RestoreOptions};
pub(crate) use self::running::{publish, running_jobs};
pub(crate) use self::save::{SaveOptions, manifest_of_served, save};
