//! The code that a failed request carries beside its text, for clients that must tell causes apart.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a request failed. The text of an error may change between releases; its code does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The request is malformed, or has a version or a value that the daemon does not take.
    BadRequest,
    /// The client is not root, or the configuration forbids what it asked for.
    PermissionDenied,
    /// The request names a lease, a device or a process that does not exist.
    NotFound,
    /// The name of a new lease or view is taken.
    AlreadyExists,
    /// A container still runs on the lease.
    InUse,
    /// Any other failure. A reply with no code, or with one from a later release, reads as this.
    #[default]
    Failed,
}

impl ErrorCode {
    /// An error with this code. If `text` is itself an error, its causes stay in the text.
    pub fn error(self, text: impl fmt::Display) -> anyhow::Error {
        CodedError { code: self, text: format!("{text:#}") }.into()
    }

    /// The code of an error, under any context that was added to it: one made by
    /// [`error`](Self::error), a daemon's reply to [`call`](super::call), or a failure of
    /// [`topology`] to find a device.
    pub fn of(error: &anyhow::Error) -> Self {
        let code = |cause: &(dyn std::error::Error + 'static)| {
            if let Some(error) = cause.downcast_ref::<topology::Error>() {
                return error.is_unknown_device().then_some(Self::NotFound);
            }
            cause.downcast_ref::<CodedError>().map(|error| error.code)
        };
        error.chain().find_map(code).unwrap_or_default()
    }
}

#[derive(Debug)]
struct CodedError {
    code: ErrorCode,
    text: String,
}

impl fmt::Display for CodedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for CodedError {}
