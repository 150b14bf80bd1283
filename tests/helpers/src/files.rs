//! A directory tree as a reader sees it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// What is at a path.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    /// A directory's mode.
    Dir(u32),
    /// A file's mode, and its bytes or the errno of reading it.
    File(u32, Result<Vec<u8>, i32>),
    /// A link's text.
    Link(PathBuf),
}

/// Reads what is at `path`.
#[track_caller]
pub fn entry(path: &Path) -> Entry {
    let found =
        path.symlink_metadata().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mode = found.permissions().mode() & 0o7777;
    if found.is_symlink() {
        Entry::Link(fs::read_link(path).unwrap())
    } else if found.is_dir() {
        Entry::Dir(mode)
    } else {
        Entry::File(mode, fs::read(path).map_err(|error| error.raw_os_error().unwrap()))
    }
}

/// Reads everything below `root`, following no link.
pub fn walk(root: &Path) -> BTreeMap<String, Entry> {
    let paths = walkdir::WalkDir::new(root).into_iter().map(|found| found.unwrap().into_path());
    paths
        .map(|path| (path.strip_prefix(root).unwrap().to_str().unwrap().to_owned(), entry(&path)))
        .collect()
}
