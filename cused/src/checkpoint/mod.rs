//! Saving a lease, and bringing its job back on other devices. See `docs/restore.md`.
//!
//! ```text
//! save:    lease -> manifest, and by CRIU the job -> images
//! restore: manifest + devices on offer -> pairs -> lease; images -> job -> reattach
//! ```

mod criu;
mod manifest;
mod reattach;
mod restore;
mod running;
mod save;

pub(crate) use self::criu::Images;
pub(crate) use self::manifest::manifest_of;
pub(crate) use self::restore::{Offer, Plan, RestoreOptions};
pub(crate) use self::running::{publish, running_jobs};
pub(crate) use self::save::{SaveOptions, save};
