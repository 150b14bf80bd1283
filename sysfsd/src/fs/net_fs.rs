//! The FUSE filesystem over each reader's own netdevs. No name is cached, as they come and go.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, Request,
};
use service::lock;
use topology::netdevs::{Entry, Netdevs};
use topology::{InodeNumber, Tree};

use super::values::{Values, reply_with_part};
use super::view_fs::{self, CACHE_FOREVER, PAGE, Readers};

pub(crate) struct NetFs {
    tree: Arc<Tree>,
    readers: Arc<Readers>,
    /// The paths of the inodes that the kernel holds. Those that it got from an earlier process are
    /// missing.
    paths: Mutex<HashMap<INodeNo, String>>,
    values: Values,
}

fn number(path: &str) -> INodeNo {
    INodeNo(InodeNumber::of(path).0)
}

fn join(dir: &str, name: &str) -> String {
    format!("{dir}/{name}").trim_start_matches('/').to_owned()
}

fn attributes(path: &str, entry: &Entry) -> FileAttr {
    let (kind, mode, size) = match entry {
        Entry::Dir => (FileType::Directory, 0o755, 0),
        Entry::File(mode) => (FileType::RegularFile, *mode, PAGE as usize),
        Entry::Link(_) => (FileType::Symlink, 0o777, 0),
    };
    view_fs::attributes(number(path), kind, mode, size, 1)
}

impl NetFs {
    pub(crate) fn new(tree: Arc<Tree>, readers: Arc<Readers>) -> Self {
        Self { tree, readers, paths: Mutex::default(), values: Values::new() }
    }

    /// Does `work` with the reader's netdevs and the inode's path.
    fn at<T>(
        &self,
        request: &Request,
        inode: INodeNo,
        work: impl FnOnce(Netdevs<'_>, &str) -> Option<T>,
    ) -> Option<T> {
        let sysfs = self.readers.namespaces.sysfs_of(request.pid())?;
        let netdevs = Netdevs { tree: &self.tree, sysfs: &sysfs };
        let known = lock(&self.paths).get(&inode).cloned();
        let in_tree = || self.tree.get(InodeNumber(inode.0)).map(|inode| self.tree.path(inode));
        let path = known.or_else(in_tree).or_else(|| {
            let found = netdevs.search(|path| number(path) == inode)?;
            lock(&self.paths).insert(inode, found.clone());
            Some(found)
        })?;
        work(netdevs, &path)
    }
}

impl Filesystem for NetFs {
    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.at(request, parent, |netdevs, dir| {
            let path = join(dir, name.to_str()?);
            let attributes = attributes(&path, &netdevs.find(&path)?);
            lock(&self.paths).insert(attributes.ino, path);
            Some(attributes)
        });
        match found {
            Some(found) => {
                reply.entry_with_ttls(&CACHE_FOREVER, &Duration::ZERO, &found, Generation(0))
            }
            None => reply.error(Errno::ENOENT),
        }
    }

    fn forget(&self, _: &Request, inode: INodeNo, _: u64) {
        lock(&self.paths).remove(&inode);
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.at(request, inode, |netdevs, path| Some(attributes(path, &netdevs.find(path)?)))
        {
            Some(found) => reply.attr(&CACHE_FOREVER, &found),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn readlink(&self, request: &Request, inode: INodeNo, reply: ReplyData) {
        match self.at(request, inode, |netdevs, path| netdevs.find(path)) {
            Some(Entry::Link(text)) => reply.data(text.as_bytes()),
            _ => reply.error(Errno::ENOENT),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.values.open(reply);
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let read = || {
            let value = self.at(request, inode, |netdevs, path| Some(netdevs.read(path)));
            value.unwrap_or(Err(nix::errno::Errno::ENODEV))
        };
        let value = self.values.get(handle, offset, || self.readers.latency.time(read));
        reply_with_part(reply, &value, offset, size);
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.values.release(handle);
        reply.ok();
    }

    fn readdir(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectory,
    ) {
        let listed =
            self.at(request, inode, |netdevs, dir| Some((dir.to_owned(), netdevs.list(dir))));
        let Some((dir, entries)) = listed else { return reply.error(Errno::ENOENT) };
        let parent = number(dir.rsplit_once('/').map_or("", |parts| parts.0));
        let entries = entries.iter().map(|(name, entry)| {
            let FileAttr { ino, kind, .. } = attributes(&join(&dir, name), entry);
            (ino, kind, name.as_str())
        });
        view_fs::reply_with_entries(reply, [inode, parent], entries, offset);
    }
}
