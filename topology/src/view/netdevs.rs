//! A container's own netdevs, laid into a view.
//!
//! One on a function that the view lacks is shown as a virtual netdev, so that its files are there
//! and its place on PCI is not.

use crate::model::node::Value;
use crate::model::path;
use crate::model::sysfs::Kind;
use crate::source::host::LiveSysfs;
use crate::view::farms::{NET_FARM, VIRTUAL_NET};
use crate::view::tree::{Content, Tree};

/// A directory, file or link among a container's netdevs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A directory.
    Dir,
    /// A file, with its permission bits.
    File(u16),
    /// A link, with its text.
    Link(String),
}

/// The present contents of a tree's [`net_dirs`](Tree::net_dirs). Paths are the view's.
#[derive(Clone, Copy, Debug)]
pub struct Netdevs<'a> {
    /// The view.
    pub tree: &'a Tree,
    /// The sysfs of the container's network namespace.
    pub sysfs: &'a LiveSysfs,
}

impl Netdevs<'_> {
    fn is_net_dir(&self, dir: &str) -> bool {
        self.tree.net_dirs().iter().any(|known| known == dir)
    }

    /// A netdev's directory in the sysfs, and in the view.
    fn place(&self, name: &str) -> Option<(String, String)> {
        let real = self.sysfs.link(&path::join(NET_FARM, name))?;
        let is_in_view = self.is_net_dir(path::parent(&real));
        let shown = if is_in_view { real.clone() } else { path::join(VIRTUAL_NET, name) };
        Some((real, shown))
    }

    fn real(&self, at: &str) -> Option<String> {
        let dir = path::ancestors(at).find(|dir| self.is_net_dir(dir))?;
        let (real, shown) = self.place(path::parts(&at[dir.len()..]).next()?)?;
        Some(real + at.strip_prefix(&shown)?)
    }

    /// A netdev of another machine, which the tree itself serves.
    fn recorded(&self, name: &str) -> Option<Entry> {
        let Content::Link(text) = &self.tree.find(&path::join(NET_FARM, name))?.content else {
            return None;
        };
        let is_covered = self.is_net_dir(path::parent(&path::resolve(NET_FARM, text)?));
        (!is_covered).then(|| Entry::Link(text.clone()))
    }

    /// The entry at a path. The directories above the netdevs are there too, but empty.
    pub fn find(&self, at: &str) -> Option<Entry> {
        let (dir, name) = path::split(at);
        if dir == NET_FARM {
            let own =
                self.place(name).map(|(_, shown)| Entry::Link(path::relative(NET_FARM, &shown)));
            return own.or_else(|| self.recorded(name));
        }
        let leads_to = |net: &String| net == at || path::ancestors(net).any(|above| above == at);
        if at.is_empty() || self.tree.net_dirs().iter().any(leads_to) {
            return Some(Entry::Dir);
        }
        let real = self.real(at)?;
        match self.sysfs.stat(&real)? {
            (Kind::Dir, _) => Some(Entry::Dir),
            (Kind::File, mode) => Some(Entry::File(mode)),
            (Kind::Link, _) => {
                let target = self.sysfs.link(&real)?;
                let target = match self.place(path::name(&target)) {
                    Some((netdev, shown)) if netdev == target => shown,
                    _ => self.tree.find(&target).map(|_| target)?,
                };
                Some(Entry::Link(path::relative(dir, &target)))
            }
        }
    }

    /// A directory's entries, sorted by name.
    pub fn list(&self, dir: &str) -> Vec<(String, Entry)> {
        let mut names = match self.is_net_dir(dir) {
            true => self.sysfs.names(NET_FARM),
            false => self.real(dir).map(|real| self.sysfs.names(&real)).unwrap_or_default(),
        };
        if dir == NET_FARM {
            names.extend(self.tree.entries(NET_FARM).map(|entry| entry.name.clone()));
        }
        names.sort();
        names.dedup();
        let with_entry = |name: String| self.find(&path::join(dir, &name)).map(|it| (name, it));
        names.into_iter().filter_map(with_entry).collect()
    }

    /// Reads a file.
    pub fn read(&self, at: &str) -> Value {
        self.sysfs.read(&self.real(at).ok_or(nix::errno::Errno::ENODEV)?)
    }

    /// The first path that is `wanted`.
    pub fn search(&self, wanted: impl Fn(&str) -> bool) -> Option<String> {
        let mut dirs = self.tree.net_dirs().to_vec();
        while let Some(dir) = dirs.pop() {
            for (name, entry) in self.list(&dir) {
                let at = path::join(&dir, &name);
                if wanted(&at) {
                    return Some(at);
                }
                dirs.extend((entry == Entry::Dir).then_some(at));
            }
        }
        None
    }
}
