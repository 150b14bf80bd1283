//! Dumps of real machines, which are other projects' work and so are kept outside the repository.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use walkdir::WalkDir;

/// The files whose paths below the folder of machines start with `start`, such as `nccl-xml/aws`.
/// Without that folder there are none, and it says that the test was skipped.
pub fn machine_files(start: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/machines");
    if !folder.is_dir() {
        // Past the harness's capture, which would hide it.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped {test}: ../shared/machines is missing");
        return Vec::new();
    }
    let files = WalkDir::new(&folder).min_depth(2).sort_by_file_name().into_iter();
    let files: Vec<PathBuf> = files
        .map(|file| file.unwrap().into_path())
        .filter(|file| file.strip_prefix(&folder).unwrap().to_string_lossy().starts_with(start))
        .collect();
    assert!(!files.is_empty(), "no machine is called {start}");
    files
}

/// Unpacks the archive whose name starts with `name`, and gives the directory that holds its `sys`.
pub fn real_machine(name: &str) -> Option<(TempDir, PathBuf)> {
    let archive = machine_files(&format!("sysfs/{name}")).pop()?;
    let dir = TempDir::new().unwrap();
    assert!(
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .arg("-C")
            .arg(dir.path())
            .status()
            .unwrap()
            .success()
    );
    let first = dir.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let root = if dir.path().join("sys").exists() { dir.path().to_owned() } else { first };
    Some((dir, root))
}
