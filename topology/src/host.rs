//! A sysfs on disk: the kernel's own, or a dump of one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::dir::Type;
use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{self, Mode, SFlag};
use nix::sys::statfs::{SYSFS_MAGIC, fstatfs};

use crate::error::{Error, Result};
use crate::ids::DeviceNumber;
use crate::node::{Attribute, Value};
use crate::sysfs::{Kind, Listing, Sysfs};
use crate::{mend, path};

pub(crate) const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;
/// The kernel's own limit on links in one lookup.
const MAX_LINKS: usize = 40;
/// The rest of a function's configuration space is for root only.
const CONFIG_BYTES: usize = 64;

/// The kernel's sysfs, held by its root so that it stays readable once a view covers `/sys`.
#[derive(Debug)]
pub struct LiveSysfs(OwnedFd);

impl LiveSysfs {
    /// Reads a file now. The lookup is by path, so it finds a device that has registered again.
    pub fn read(&self, path: &str) -> Value {
        read(open_beneath(&self.0, path, OFlag::O_RDONLY)?.into(), MAX_VALUE_BYTES)
    }
}

fn open_beneath(root: &OwnedFd, path: &str, flags: OFlag) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    fcntl::openat2(root, if path.is_empty() { "." } else { path }, how)
}

fn read(file: File, limit: usize) -> Value {
    // Room for a page, so that one call takes a whole value.
    let mut bytes = Vec::with_capacity(limit.min(4096));
    let result = file.take(limit as u64).read_to_end(&mut bytes);
    // Drivers leak numbers that have no name, such as 524, and FUSE cannot carry those.
    let named = |error| Errno::try_from(error).ok().filter(|&errno| errno != Errno::UnknownErrno);
    result.map_err(|error| named(error).unwrap_or(Errno::EIO))?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

fn kind_of(mode: u32) -> Option<Kind> {
    match SFlag::from_bits_truncate(mode) & SFlag::S_IFMT {
        SFlag::S_IFDIR => Some(Kind::Dir),
        SFlag::S_IFREG => Some(Kind::File),
        SFlag::S_IFLNK => Some(Kind::Link),
        _ => None,
    }
}

pub(crate) struct Host {
    root: OwnedFd,
    path: PathBuf,
    live: bool,
    bytes_read: Cell<usize>,
    warnings: RefCell<BTreeSet<String>>,
}

impl Host {
    /// `dir` is the sysfs, or the directory that holds it as `sys`.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let fail = |errno: Errno| Error::new(errno.desc()).in_file(dir);
        let nested = dir.join("sys");
        let path =
            if !dir.join("devices").exists() && nested.is_dir() { nested } else { dir.to_owned() };
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let root = fcntl::open(&path, flags, Mode::empty()).map_err(fail)?;
        let live = fstatfs(&root).map_err(fail)?.filesystem_type() == SYSFS_MAGIC;
        let host =
            Self { root, path, live, bytes_read: Cell::new(0), warnings: RefCell::default() };
        if host.stat("devices")?.and_then(kind_of) != Some(Kind::Dir) {
            let cause = "has no devices/ directory, so it is not a whole sysfs; \
                         name /sys, or a copy of it that keeps its links as links";
            return Err(Error::new(cause).in_file(&host.path));
        }
        Ok(host)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.live
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        self.warnings.take().into_iter().collect()
    }

    pub(crate) fn into_live(self) -> Option<LiveSysfs> {
        self.live.then_some(LiveSysfs(self.root))
    }

    /// A path in the `dev` or `proc` that lies beside this sysfs.
    pub(crate) fn beside(&self, path: &str) -> PathBuf {
        let sys = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        sys.with_file_name(path)
    }

    /// Fails if `dev/<node>` is a device other than the one that `claimant` says.
    pub(crate) fn check_node(
        &self,
        node: &str,
        number: DeviceNumber,
        claimant: &str,
    ) -> Result<()> {
        let node = self.beside("dev").join(node);
        match node.metadata() {
            Ok(found) if found.file_type().is_char_device() && found.rdev() != number.raw() => {
                let (major, minor) = (stat::major(found.rdev()), stat::minor(found.rdev()));
                Err(Error::new(format!(
                    "is device {major}:{minor}, but {claimant} says {number}; \
                     make the node again, or reload the driver"
                ))
                .in_file(&node))
            }
            _ => Ok(()),
        }
    }

    /// A dump's farms are rebuilt, not read, but its user should hear of a loop or an escape there.
    pub(crate) fn check_farms(&self) -> Result<()> {
        let farms = [
            "bus/pci/devices",
            "class/infiniband",
            "class/infiniband_mad",
            "class/infiniband_verbs",
            "class/net",
            "class/pci_bus",
        ];
        for farm in farms {
            for name in self.names(farm, Kind::Link)? {
                self.link(&path::join(farm, &name))?;
            }
        }
        Ok(())
    }

    fn error(&self, path: &str, cause: impl std::fmt::Display) -> Error {
        Error::new(cause).in_file(&self.path.join(path))
    }

    /// Turns "no such thing here" into `None`.
    fn found<T>(&self, path: &str, result: nix::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(
                Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENODEV | Errno::ENAMETOOLONG,
            ) => Ok(None),
            Err(errno) => Err(self.error(path, errno.desc())),
        }
    }

    fn open_entry(&self, path: &str) -> Result<Option<OwnedFd>> {
        self.found(path, open_beneath(&self.root, path, OFlag::O_PATH | OFlag::O_NOFOLLOW))
    }

    fn stat(&self, path: &str) -> Result<Option<u32>> {
        let Some(entry) = self.open_entry(path)? else { return Ok(None) };
        Ok(self.found(path, stat::fstat(entry))?.map(|stat| stat.st_mode))
    }

    fn link_text(&self, path: &str) -> Result<Option<String>> {
        let Some(entry) = self.open_entry(path)? else { return Ok(None) };
        Ok(fcntl::readlinkat(entry, "").ok().and_then(|text| text.into_string().ok()))
    }

    /// Resolves `text`, found in `dir`, without letting the kernel follow anything. It gives `None`
    /// if that leads out of the root.
    fn resolve(
        &self,
        link: &str,
        dir: &str,
        text: &str,
        links: &mut usize,
    ) -> Result<Option<String>> {
        *links += 1;
        if *links > MAX_LINKS {
            return Err(
                self.error(link, "this link is part of a loop; remove it, or make the dump again")
            );
        }
        let (mut at, rest) = match text.strip_prefix("/sys/") {
            Some(rest) => (String::new(), rest),
            None if text.starts_with('/') => return Ok(None),
            None => (dir.to_owned(), text),
        };
        for part in path::parts(rest).filter(|&part| part != ".") {
            let next = match part {
                ".." => (!at.is_empty()).then(|| path::parent(&at).to_owned()),
                // The kernel's own links never pass through others.
                _ if self.live => Some(path::join(&at, part)),
                _ => match self.link_text(&path::join(&at, part))? {
                    Some(text) => self.resolve(link, &at, &text, links)?,
                    None => Some(path::join(&at, part)),
                },
            };
            let Some(next) = next else { return Ok(None) };
            at = next;
        }
        Ok(Some(at))
    }
}

impl Sysfs for Host {
    fn list(&self, dir: &str) -> Result<Option<Listing>> {
        let opened = open_beneath(&self.root, dir, OFlag::O_RDONLY | OFlag::O_DIRECTORY);
        let Some(mut stream) = self.found(dir, opened.and_then(nix::dir::Dir::from_fd))? else {
            return Ok(None);
        };
        let mut listing = Listing::new();
        for entry in stream.iter() {
            let Some(entry) = self.found(dir, entry)? else { break };
            // A name that is not UTF-8 cannot be asked for or stored.
            let Ok(name) = entry.file_name().to_str() else { continue };
            if matches!(name, "." | "..") {
                continue;
            }
            let path = path::join(dir, name);
            path::check(&path).map_err(|cause| self.error(dir, cause))?;
            let kind = match entry.file_type() {
                Some(Type::Directory) => Some(Kind::Dir),
                Some(Type::File) => Some(Kind::File),
                Some(Type::Symlink) => Some(Kind::Link),
                Some(_) => None,
                None => self.stat(&path)?.and_then(kind_of),
            };
            listing.extend(kind.map(|kind| (name.to_owned(), kind)));
        }
        listing.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Some(listing))
    }

    fn attribute(&self, path: &str) -> Result<Option<Attribute>> {
        // An archiver may have made everything private, so a dump's modes say little.
        let readable = if self.live { 0o004 } else { 0o400 };
        let mode = stat::fstatat(&self.root, path, AtFlags::AT_SYMLINK_NOFOLLOW)
            .map_or(0, |stat| stat.st_mode);
        if kind_of(mode) != Some(Kind::File) || mode & readable == 0 {
            return Ok(None);
        }
        let name = path::name(path);
        let limit = if name == "config" { CONFIG_BYTES } else { MAX_VALUE_BYTES + 1 };
        let value = match open_beneath(&self.root, path, OFlag::O_RDONLY) {
            Err(errno @ (Errno::EACCES | Errno::EPERM)) if self.live => Err(errno),
            opened => match self.found(path, opened)? {
                Some(file) => read(file.into(), limit),
                None => return Ok(None),
            },
        };

        let size = value.as_ref().map_or(0, Vec::len);
        self.bytes_read.set(self.bytes_read.get() + size);
        if size > MAX_VALUE_BYTES || self.bytes_read.get() > MAX_TOTAL_BYTES {
            return Err(self.error(path, "is past the limit of 1 MiB a file and 128 MiB in all"));
        }
        Ok(Some(if self.live {
            Attribute { mode: (mode & 0o777) as u16, value }
        } else {
            Attribute::named(name, value.and_then(|bytes| mend::value(path, bytes)))
        }))
    }

    fn link(&self, path: &str) -> Result<Option<String>> {
        let Some(text) = self.link_text(path)? else { return Ok(None) };
        let target = self.resolve(path, path::parent(path), &text, &mut 0)?;
        if target.is_none() {
            // Real dumps have these, where someone has moved a device by hand.
            let cause = format!(
                "this link leads out of the dump, to {text}, so it is left out; mend it if it matters"
            );
            self.warnings.borrow_mut().insert(self.error(path, cause).to_string());
        }
        Ok(target.filter(|target| path::check(target).is_ok()))
    }
}
