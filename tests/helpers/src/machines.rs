//! Files that describe machines: real ones, which are other projects' work and so are kept outside
//! the repository, and small ones of our own with the same quirks.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::sh;

/// The files of real machines whose paths start with `start`, such as `nccl-xml/aws`. A test that
/// calls this is marked `#[ignore = "it needs ../shared/machines"]`.
pub fn machine_files(start: &str) -> Vec<PathBuf> {
    files_in("../../../shared/machines", start)
}

/// The files in `tests/machines` whose paths start with `start`.
pub fn own_machine_files(start: &str) -> Vec<PathBuf> {
    files_in("../machines", start)
}

fn files_in(folder: &str, start: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    assert!(folder.is_dir(), "{} is missing", folder.display());
    let files = WalkDir::new(&folder).min_depth(2).sort_by_file_name().into_iter();
    let files: Vec<PathBuf> = files
        .map(|file| file.unwrap().into_path())
        .filter(|file| file.strip_prefix(&folder).unwrap().to_string_lossy().starts_with(start))
        .collect();
    assert!(!files.is_empty(), "no machine is called {start}");
    files
}

/// Unpacks the archive whose name starts with `name`, and gives the directory that holds its `sys`.
pub fn real_machine(name: &str) -> (TempDir, PathBuf) {
    let archive = machine_files(&format!("sysfs/{name}")).pop().unwrap();
    let dir = TempDir::new().unwrap();
    sh(&format!("tar -xf '{}' -C '{}'", archive.display(), dir.path().display())).ok();
    let first = dir.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let root = if dir.path().join("sys").exists() { dir.path().to_owned() } else { first };
    (dir, root)
}
