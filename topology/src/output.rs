//! Writing files so that a crash or a power cut leaves each whole, and loses no finished write.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};

/// Replaces a file, and waits until the disk has it. After a failure the file is whole, old or new.
pub fn save(file: &Path, bytes: &[u8]) -> Result<()> {
    save_with(file, |out| out.write_all(bytes))
}

/// Like [`save`], for contents that are too large to hold.
pub fn save_with(file: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    replace(file, write)
        .map_err(|error| Error::new(format!("cannot write it: {error}")).in_file(file))
}

fn replace(file: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let old = fs::metadata(file).ok();
    // Renaming over a pipe, or over /dev/null, would destroy it.
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&File::create(file)?);
    }
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let dir = file.parent().unwrap_or(Path::new("/"));
    let mode = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    // Ctrl-C must wait, or it would leave the temporary file behind.
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let written = write_and_rename(dir, &file, mode, write);
    signals.thread_set_mask()?;
    written
}

fn write_and_rename(
    dir: &Path,
    file: &Path,
    mode: Permissions,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let new = tempfile::Builder::new().prefix(".gpugate").permissions(mode).tempfile_in(dir)?;
    write(new.as_file())?;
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
