//! Unpacks the files that the generator reads from a tarball of NVIDIA's source.

use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

/// A release is about 130 MiB, in 4,400 files.
const MAX_BYTES: u64 = 512 << 20;
const MAX_ENTRIES: usize = 50_000;
const DAMAGED: &str = "it is not a whole .tar.gz file";

/// Writes the C sources and `version.mk` into `dir`, which takes the place of the tarball's top
/// directory. It makes no link, so nothing can be written outside `dir`.
pub(crate) fn unpack(tarball: &[u8], dir: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(tarball).take(MAX_BYTES));
    let written = write_sources(&mut archive, dir);
    let mut rest = archive.into_inner();
    // The checksum comes after the last entry.
    let checked = written.and_then(|()| io::copy(&mut rest, &mut io::sink()).context(DAMAGED));
    ensure!(rest.limit() > 0, "it unpacks past the limit of {} MiB", MAX_BYTES >> 20);
    checked.map(drop)
}

fn write_sources(archive: &mut tar::Archive<impl Read>, dir: &Path) -> Result<()> {
    for (index, entry) in archive.entries()?.enumerate() {
        ensure!(index < MAX_ENTRIES, "it is past the limit of {MAX_ENTRIES} entries");
        let mut entry = entry.context(DAMAGED)?;
        let path = below_top(&entry.path()?)?;
        let is_source = path.extension().is_some_and(|ending| ending == "c" || ending == "h");
        if !entry.header().entry_type().is_file() || !is_source && path != Path::new("version.mk") {
            continue;
        }
        let mut text = Vec::new();
        entry.read_to_end(&mut text).context(DAMAGED)?;
        let file = dir.join(path);
        let written =
            fs::create_dir_all(file.parent().unwrap_or(dir)).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn below_top(path: &Path) -> Result<PathBuf> {
    let parts = || path.components().filter(|part| *part != Component::CurDir);
    if !parts().all(|part| matches!(part, Component::Normal(_))) {
        bail!("its entry {path:?} leads out of the tarball");
    }
    Ok(parts().skip(1).collect())
}
