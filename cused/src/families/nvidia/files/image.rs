//! A container's root filesystem, as hostile input.
//!
//! Every path is resolved inside the root and on the root's own mount, so no link leads to the
//! host, to a volume or into `/proc`. Only regular files and directories are ever opened.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat2};
use rustix::io::Errno;

const MAX_DIR_ENTRIES: usize = 100_000;
/// `openat2` gives up on a `..` if anything on the machine is mounted or renamed meanwhile.
const TRIES: usize = 1000;

/// A file that has been found, but not opened: an `O_PATH` descriptor.
pub(super) struct Handle(File);

impl Handle {
    /// Leads to this very file, whatever becomes of its name.
    pub(super) fn path(&self) -> PathBuf {
        fd_path(self)
    }

    /// An entry of this directory, or what is mounted on the entry. A link is not followed.
    pub(super) fn entry(&self, name: &str) -> io::Result<Self> {
        let flags = libc::O_PATH | libc::O_NOFOLLOW;
        File::options().read(true).custom_flags(flags).open(self.path().join(name)).map(Self)
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    fn require_regular(&self) -> io::Result<()> {
        let is_file = self.metadata()?.is_file();
        is_file.then_some(()).ok_or_else(|| io::Error::other("it is not a regular file"))
    }

    /// Fails for anything but a regular file of at most `limit` bytes.
    pub(super) fn read(&self, limit: usize) -> io::Result<Vec<u8>> {
        self.require_regular()?;
        // Another process's lease on the file would block the open.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self.path())?;
        let mut bytes = Vec::new();
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        let too_large = || io::Error::other(format!("it has more than {limit} bytes"));
        (bytes.len() <= limit).then_some(bytes).ok_or_else(too_large)
    }

    /// Whether `other` leads to this file.
    pub(super) fn is(&self, other: &Path) -> bool {
        let id = |file: io::Result<Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        id(self.metadata()).is_some_and(|own| Some(own) == id(other.metadata()))
    }

    /// Makes an empty file in this directory, unless it has an entry of that name.
    pub(super) fn make_mount_point(&self, name: &str) -> io::Result<()> {
        match mknodat(self, name, FileType::RegularFile, Mode::from(0o644), 0) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Replaces an entry of this directory by a whole new file. A link is replaced, not followed.
    pub(super) fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut new = tempfile::Builder::new().prefix(".gpugate").tempfile_in(self.path())?;
        new.write_all(bytes)?;
        new.as_file().set_permissions(Permissions::from_mode(0o644))?;
        new.persist(self.path().join(name))?;
        Ok(())
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(super) fn fd_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Whether an error says that the path leads off the image, to something mounted in it.
pub(super) fn is_off_image(error: &io::Error) -> bool {
    error.kind() == ErrorKind::CrossesDevices
}

pub(crate) struct Image(File);

impl From<File> for Image {
    fn from(root: File) -> Self {
        Self(root)
    }
}

impl Image {
    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<Handle> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV | ResolveFlags::NO_MAGICLINKS;
        let mut tries = (0..TRIES).map(|_| openat2(&self.0, path, flags, Mode::empty(), within));
        let found = tries.find(|result| !matches!(result, Err(Errno::AGAIN)));
        Ok(Handle(found.unwrap_or(Err(Errno::AGAIN))?.into()))
    }

    pub(super) fn dir(&self, path: &Path) -> io::Result<Handle> {
        self.resolve(path, OFlags::DIRECTORY)
    }

    /// The same, made if need be with those above it.
    pub(super) fn make_dir(&self, path: &Path) -> io::Result<Handle> {
        match (self.dir(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => {
                let parent = self.make_dir(parent)?;
                match mkdirat(&parent, name, Mode::from(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => self.dir(path),
                    Err(error) => Err(error.into()),
                }
            }
            (found, _) => found,
        }
    }

    /// Leaves a regular file at `path`, for CRIU to bind on. Unlike the hook, it follows a link.
    pub(crate) fn make_plain(&self, path: &Path) -> io::Result<()> {
        let name = path.file_name().and_then(|name| name.to_str());
        let (dir, name) = path.parent().zip(name).ok_or(ErrorKind::InvalidFilename)?;
        let dir = self.make_dir(dir)?;
        match dir.entry(name).and_then(|entry| entry.metadata()) {
            Ok(found) if found.is_file() => Ok(()),
            _ => dir.replace(name, b""),
        }
    }

    pub(super) fn regular_file(&self, path: &Path) -> io::Result<Handle> {
        let file = self.resolve(path, OFlags::empty())?;
        file.require_regular().map(|()| file)
    }

    pub(super) fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        self.resolve(path, OFlags::empty())?.read(limit)
    }

    /// The wanted names in a directory, in order. One that the image lacks has none.
    pub(super) fn list(
        &self,
        path: &Path,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let Ok(dir) = self.dir(path) else { return Ok(Vec::new()) };
        let list = || {
            let mut names = Vec::new();
            for (count, entry) in fs::read_dir(dir.path())?.enumerate() {
                ensure!(count < MAX_DIR_ENTRIES, "it has more than {MAX_DIR_ENTRIES} entries");
                names.extend(entry?.file_name().into_string().ok().filter(|it| is_wanted(it)));
            }
            names.sort();
            Ok(names)
        };
        list().with_context(|| format!("cannot list the image's {}", path.display()))
    }
}
