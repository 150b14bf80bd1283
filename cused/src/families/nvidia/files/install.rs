//! Putting the driver's files into a container that is about to start. No program is run.
//!
//! Each library's name has one file, the host's or that of the image's cuda-compat. That file is
//! bound over every copy that the loader may find, so it also wins once `ldconfig` has run again.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use capabilities::nvidia::Version;
use launch::mounts::{Detached, is_mount_point};
use rustix::mount::{UnmountFlags, unmount};
use service::Mount;

use super::compat::{self, Compat};
use super::image::{Handle, Image, fd_path, is_off_image};
use super::ld_cache::{self, LdCache};
use super::libraries::{LIBRARY_DIRS, Libraries, is_library};

const ETC: &str = "/etc";
const CACHE: &str = "ld.so.cache";
const CONF: &str = "/etc/ld.so.conf";
const CONF_DIR: &str = "/etc/ld.so.conf.d";
const MAX_CONF_FILES: usize = 256;
const MAX_CONF_BYTES: usize = 64 << 10;
const MAX_SEARCH_DIRS: usize = 256;
const MAX_STALE_FILES: usize = 1024;

/// The loader's cache of a running container, on which the hook has put a mount.
pub(crate) fn mounted_ld_cache(image: &Image) -> Result<Vec<u8>> {
    Ok(image.dir(ETC.as_ref())?.entry(CACHE)?.read(ld_cache::MAX_BYTES)?)
}

/// An `Installer` must be used in the container's mount namespace, before the runtime changes the root.
pub(crate) struct Installer {
    /// As the container will see it.
    pub(crate) image: Image,
    /// The same as the runtime sees it. Mount points are made here, as a read-only root is
    /// read-only in the container alone.
    pub(crate) backing: Image,
    pub(crate) is_read_only: bool,
    /// The directories of the container's `LD_LIBRARY_PATH`.
    pub(crate) library_path: Vec<PathBuf>,
}

impl Installer {
    pub(crate) fn add_file(&self, file: &Mount) -> Result<()> {
        let name = file.path.file_name().and_then(|name| name.to_str());
        let (dir, name) = file.path.parent().zip(name).context("a file has no name")?;
        self.place(&file.host_path, dir, name, false).map(drop)
    }

    pub(crate) fn add_libraries(
        &self,
        of_host: BTreeMap<String, PathBuf>,
        driver: &Version,
    ) -> Result<()> {
        let mut cache = self.read_cache();
        let search_dirs = self.search_dirs(cache.as_ref())?;
        let mut libraries = Libraries::from(of_host);
        let compat = self.find_compat(driver)?;
        if let Some(compat) = &compat {
            libraries.prefer(&compat.libraries);
        }
        for (name, file) in libraries.iter() {
            // In reverse, so that the cache ends up with the first of them.
            for dir in LIBRARY_DIRS.map(Path::new).into_iter().rev() {
                // A spec of an earlier release has had the runtime bind the host's file there.
                if self.place(file, dir, name, compat.is_some())?
                    && let Some(cache) = &mut cache
                {
                    cache.set(name, &dir.join(name));
                }
            }
        }
        self.cover_stale(&search_dirs, &libraries)?;
        let written = cache.map_or(Ok(()), |cache| self.write_cache(&cache.into_bytes()?));
        written.with_context(|| format!("cannot write the container's {ETC}/{CACHE}"))
    }

    fn find_compat(&self, driver: &Version) -> Result<Option<Compat>> {
        let dirs = self.library_path.iter().map(PathBuf::as_path);
        let mut seen = BTreeSet::new();
        let mut dirs = dirs.chain([Path::new(compat::USUAL_DIR)]).filter(|&dir| seen.insert(dir));
        dirs.find_map(|dir| Compat::find(&self.image, dir, driver).transpose()).transpose()
    }

    /// Binds `file` as `name` in `dir`. Gives false if `dir` is on a volume, which is left alone.
    fn place(&self, file: &Path, dir: &Path, name: &str, over_mounts: bool) -> Result<bool> {
        let place = || {
            let found = match self.image.dir(dir) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    self.backing.make_dir(dir).and_then(|_| self.image.dir(dir))
                }
                found => found,
            };
            let found = match found {
                Err(error) if is_off_image(&error) => return Ok(false),
                found => found?,
            };
            if found.entry(name).is_err() {
                self.backing.dir(dir)?.make_mount_point(name)?;
            }
            cover(&found.entry(name)?, file, over_mounts).map(|()| true)
        };
        place().with_context(|| format!("cannot add {} to the container", dir.join(name).display()))
    }

    /// Everywhere that the loader looks, now or after `ldconfig`, but for programs' own run paths.
    fn search_dirs(&self, cache: Option<&LdCache>) -> Result<BTreeSet<PathBuf>> {
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        let mut dirs = BTreeSet::from_iter(self.library_path.iter().cloned());
        dirs.extend(["/lib", "/usr/lib"].map(|dir| Path::new(dir).join(&multiarch)));
        let usual = ["/lib", "/lib64", compat::USUAL_DIR].into_iter().chain(LIBRARY_DIRS);
        dirs.extend(usual.map(PathBuf::from));
        let cached = cache.into_iter().flat_map(LdCache::libraries).filter(|it| is_library(it.0));
        dirs.extend(cached.filter_map(|library| Some(library.1.parent()?.to_owned())));

        let included = self.image.list(CONF_DIR.as_ref(), |name| name.ends_with(".conf"))?;
        ensure!(
            included.len() <= MAX_CONF_FILES,
            "the image's {CONF_DIR} has more than {MAX_CONF_FILES} files"
        );
        let included = included.iter().map(|name| Path::new(CONF_DIR).join(name));
        for file in included.chain([CONF.into()]) {
            let text = self.image.read(&file, MAX_CONF_BYTES).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            let lines = text.lines().filter_map(|line| line.split('#').next()).map(str::trim);
            dirs.extend(lines.filter(|line| line.starts_with('/')).map(PathBuf::from));
        }
        ensure!(
            dirs.len() <= MAX_SEARCH_DIRS,
            "the image's {ETC}/{CACHE}, {CONF}, {CONF_DIR} and LD_LIBRARY_PATH name more than \
             {MAX_SEARCH_DIRS} directories"
        );
        Ok(dirs)
    }

    fn cover_stale(&self, dirs: &BTreeSet<PathBuf>, libraries: &Libraries) -> Result<()> {
        let mut count = 0;
        for path in dirs {
            let Ok(dir) = self.image.dir(path) else { continue };
            for name in self.image.list(path, is_library)? {
                let Some(file) = libraries.replacement(&name) else { continue };
                let copy = path.join(&name);
                if self.image.regular_file(&copy).is_ok_and(|copy| copy.is(file)) {
                    continue;
                }
                let mut cover = || {
                    let stale = dir.entry(&name)?;
                    if stale.metadata()?.is_dir() || is_mount_point(&stale.path()) {
                        return Ok(());
                    }
                    count += 1;
                    ensure!(count <= MAX_STALE_FILES, "there are over {MAX_STALE_FILES} like it");
                    cover(&stale, file, false)
                };
                cover().with_context(|| format!("cannot cover the image's {}", copy.display()))?;
            }
        }
        Ok(())
    }

    /// Gives `None` if a mount has the cache's place: the operator's, or that of an earlier hook.
    fn read_cache(&self) -> Option<LdCache> {
        let entry = self.image.dir(ETC.as_ref()).and_then(|etc| etc.entry(CACHE));
        if entry.map_or_else(|error| is_off_image(&error), |it| is_mount_point(&it.path())) {
            return None;
        }
        let path = Path::new(ETC).join(CACHE);
        let parsed = match self.image.read(&path, ld_cache::MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(LdCache::default()),
            read => read.map_err(Into::into).and_then(|bytes| LdCache::parse(&bytes)),
        };
        // The loader does without a damaged cache too, so the container may well work.
        let warn = |error: &_| tracing::warn!("ignoring the image's {}: {error}", path.display());
        Some(parsed.inspect_err(warn).unwrap_or_default())
    }

    fn write_cache(&self, bytes: &[u8]) -> Result<()> {
        let old = self.image.dir(ETC.as_ref()).and_then(|etc| Ok((etc.entry(CACHE)?, etc)));
        let replace = || self.backing.make_dir(ETC.as_ref())?.replace(CACHE, bytes);
        match old {
            Ok((old, _)) if old.metadata()?.is_dir() => bail!("it is a directory"),
            // On a writable root a mount is the last resort: `ldconfig`, and so every package
            // manager, fails when it cannot rename its new cache over the old one.
            Ok((old, etc)) if self.is_read_only || replace().is_err() => {
                bind_bytes(bytes, &old, &etc)
            }
            Ok(_) => Ok(()),
            Err(_) => Ok(replace()?),
        }
    }
}

/// Binds `file` on `place`, read-only. A link is itself covered, and so is never followed.
fn cover(place: &Handle, file: &Path, over_mounts: bool) -> Result<()> {
    ensure!(!place.metadata()?.is_dir(), "the image has a directory there");
    if place.is(file) || (!over_mounts && is_mount_point(&place.path())) {
        return Ok(());
    }
    Detached::copy_of(file)?.private()?.read_only()?.attach_on(place)
}

/// Covers `place` with a file in memory. `dir` is hidden meanwhile.
fn bind_bytes(bytes: &[u8], place: &Handle, dir: &Handle) -> Result<()> {
    let tmpfs = Detached::shared_tmpfs()?;
    let file = fd_path(&tmpfs).join(CACHE);
    std::fs::write(&file, bytes)?;
    // Before Linux 6.15, only an attached mount can be bound from.
    tmpfs.attach_on(dir)?;
    let copy = Detached::copy_of(&file);
    unmount(fd_path(&tmpfs), UnmountFlags::DETACH)?;
    copy?.private()?.read_only()?.attach_on(place)
}
