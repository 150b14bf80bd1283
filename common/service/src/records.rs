//! A daemon's state: a directory with one versioned JSON file for each lease or view.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Name;

/// A type that is stored as a versioned JSON file.
pub trait Record: Serialize + DeserializeOwned {
    /// The file's `format`.
    const FORMAT: &str;
    /// The `version` that is written, and the newest that is read.
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

#[derive(Serialize)]
struct Document<'a, T> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    record: &'a T,
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Makes a directory for root alone, and any that are missing above it.
pub fn make_private(dir: &Path) -> Result<()> {
    topology::create_dirs(dir, 0o700).with_context(|| format!("cannot make {}", dir.display()))
}

/// Removes a file, a link or a whole directory, if it is there. A power cut cannot bring it back.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        other => other,
    };
    match removed.and_then(|()| topology::sync_parent(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// The entries of a directory that are a name and then `ending`.
pub fn names(dir: &Path, ending: &str) -> Vec<Name> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    let name = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(ending)?.parse().ok();
    entries.filter_map(|entry| name(entry.ok()?)).collect()
}

/// Reads a record's file, and refuses another format or a later version.
pub fn read<T: Record>(file: &Path) -> Result<T> {
    let read = || {
        let text = topology::read_text(file)?;
        let Header { format, version } = serde_json::from_str(&text).context("it is damaged")?;
        ensure!(format == T::FORMAT, "it is {format:?}, not {}", T::FORMAT);
        ensure!(
            version <= T::VERSION,
            "this is {format} version {version}, and this release reads up to {}; upgrade gpugate",
            T::VERSION
        );
        serde_json::from_str(&text).context("it is damaged")
    };
    read().with_context(|| file.display().to_string())
}

/// Writes a record's file, whole or not at all.
pub fn write<T: Record>(file: &Path, record: &T) -> Result<()> {
    let header = Header { format: T::FORMAT.to_owned(), version: T::VERSION };
    let text = serde_json::to_string_pretty(&Document { header, record })? + "\n";
    Ok(topology::save(file, text.as_bytes())?)
}

/// A directory of records, each in `NAME.json`.
#[derive(Debug)]
pub struct Records(PathBuf);

impl Records {
    /// Opens the directory, and makes it if need be.
    pub fn open(dir: PathBuf) -> Result<Self> {
        make_private(&dir).map(|()| Self(dir))
    }

    fn file(&self, name: &Name) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    /// Whether there is a file of that name, readable or not.
    pub fn has(&self, name: &Name) -> bool {
        self.file(name).exists()
    }

    /// Every record that can be read. Any other is logged and left as it is.
    pub fn load<T: Record>(&self) -> Vec<(Name, T)> {
        let load = |name| {
            let record = read(&self.file(&name));
            Some((name, record.inspect_err(|error| tracing::error!("{error:#}")).ok()?))
        };
        names(&self.0, ".json").into_iter().filter_map(load).collect()
    }

    /// Writes a record to the disk, whole or not at all.
    pub fn save<T: Record>(&self, name: &Name, record: &T) -> Result<()> {
        write(&self.file(name), record)
    }

    /// Removes a record, if it is there.
    pub fn remove(&self, name: &Name) -> Result<()> {
        remove(&self.file(name))
    }
}
