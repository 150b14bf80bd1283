//! Errors that a worker cannot serve past.

use anyhow::Result;

/// Exiting fails every pending call; a dead thread would leave its callers waiting.
pub(super) fn exit_on_error<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("worker: {error:#}");
        std::process::exit(launch::FAILED.into())
    })
}
