//! Writing a file whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Error, Result};

/// Replaces a file. Whatever happens, it is then either whole or as it was.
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
    Ok(())
}
