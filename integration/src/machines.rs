//! Dumps of real machines, which are other projects' work and so are kept outside the repository.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// Unpacks the archive whose name starts with `name`, and gives the directory that holds its `sys`.
/// Without the folder of machines, it says that the test was skipped.
pub fn real_machine(name: &str) -> Option<(TempDir, PathBuf)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/machines/sysfs");
    let Ok(archives) = folder.read_dir() else {
        // Past the harness's capture, which would hide it.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped {test}: ../shared/machines is missing");
        return None;
    };
    let archive = archives
        .map(Result::unwrap)
        .find(|file| file.file_name().to_string_lossy().starts_with(name))
        .unwrap();
    let dir = TempDir::new().unwrap();
    assert!(
        Command::new("tar")
            .arg("-xf")
            .arg(archive.path())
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
