//! Logging for what is tried again and again.

use anyhow::Result;

/// Logs a failure when it starts or changes, and when it is over.
#[derive(Debug)]
pub(crate) struct RetryLog {
    task: String,
    last: Option<String>,
}

impl RetryLog {
    /// `task` follows "cannot".
    pub(crate) fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), last: None }
    }

    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let cause = result.as_ref().err().map(|error| format!("{error:#}"));
        match &cause {
            same if *same == self.last => {}
            Some(cause) => tracing::warn!("cannot {} for now: {cause}", self.task),
            None => tracing::info!("can {} again", self.task),
        }
        self.last = cause;
        result.ok()
    }
}
