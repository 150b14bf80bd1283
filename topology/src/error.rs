//! The crate's one error type.

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a source could not be read or a snapshot written: the file, the place and the cause.
#[derive(Debug)]
pub struct Error {
    file: Option<PathBuf>,
    cause: String,
    is_unknown_device: bool,
}

impl Error {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { file: None, cause: cause.to_string(), is_unknown_device: false }
    }

    pub(crate) fn unknown_device(cause: impl fmt::Display) -> Self {
        Self { is_unknown_device: true, ..Self::new(cause) }
    }

    /// Whether the cause is a name that no GPU or NIC of the machine has.
    pub fn is_unknown_device(&self) -> bool {
        self.is_unknown_device
    }

    /// Names the file, unless a more exact one is named already.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.file.get_or_insert_with(|| file.to_owned());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

macro_rules! bail {
    ($($cause:tt)*) => {
        return Err($crate::error::Error::new(format!($($cause)*)))
    };
}
pub(crate) use bail;
