//! The code that `sysfsd serve`, `cused serve` and their clients share. See `docs/services.md`.

mod children;
pub mod config;
mod confine;
pub mod control;
mod edits;
pub mod kubelet;
pub mod metrics;
mod name;
pub mod records;
pub mod systemd;
pub mod wire;
pub mod xids;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use children::{parent, spawn_self};
pub use confine::confine;
pub use edits::{Edits, Mount, Node};
pub use name::Name;

/// A panic ends a daemon, so no thread goes on to find a lock poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
