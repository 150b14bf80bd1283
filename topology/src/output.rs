//! Writing files so that a crash or a power cut leaves each whole, and loses no finished write.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};

/// Replaces a file, and waits until the disk has it. After a failure the file is whole, old or new.
pub fn save(file: &Path, bytes: &[u8]) -> Result<()> {
    replace(file, bytes)
        .map_err(|error| Error::new(format!("cannot write it: {error}")).in_file(file))
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = fs::metadata(file).ok();
    // Renaming over a pipe, or over /dev/null, would destroy it.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(file, bytes);
    }
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let dir = file.parent().unwrap_or(Path::new("/"));
    let mode = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    // Ctrl-C must wait, or it would leave the temporary file behind.
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let written = write_and_rename(dir, &file, mode, bytes);
    signals.thread_set_mask()?;
    written
}

fn write_and_rename(dir: &Path, file: &Path, mode: Permissions, bytes: &[u8]) -> io::Result<()> {
    let mut new = tempfile::Builder::new().prefix(".gpugate").permissions(mode).tempfile_in(dir)?;
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(file)?;
    sync_parent(file)
}

/// Makes a directory and any that are missing above it, and waits until the disk has them.
pub fn create_dirs(dir: &Path, mode: u32) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
    DirBuilder::new().recursive(true).mode(mode).create(&dir)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Waits until the disk has the creation, rename or removal of `path`. A name belongs to its
/// directory, so a sync of the file itself does not cover it.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    match File::open(path.parent().unwrap_or(&path)).and_then(|dir| dir.sync_all()) {
        // A directory may be writable but not readable, and some filesystems cannot sync one.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        synced => synced,
    }
}
