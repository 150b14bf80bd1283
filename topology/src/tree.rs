//! A view as a filesystem sees it: inodes.

use std::collections::HashMap;

use crate::inventory::Class;
use crate::node::{Attribute, Dir, Node};
use crate::snapshot::Snapshot;
use crate::{farms, path};

/// An inode's number: a hash of its path, so that another process serving the same view, even
/// one captured later, picks the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InodeNumber(pub u64);

impl InodeNumber {
    /// FUSE fixes this one.
    pub const ROOT: Self = Self(1);

    /// FNV-1a. A live mount outlasts an upgrade, so this must never change.
    fn of(path: &str) -> Self {
        let hash = path.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        // Some readers hold inode numbers in signed integers.
        Self((hash >> 1).max(2))
    }
}

/// What an inode is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// A directory's entries, sorted by name.
    Dir(Vec<InodeNumber>),
    /// A file, as it was captured.
    File(Attribute),
    /// A link's text.
    Link(String),
}

/// A directory, file or link in a view.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inode {
    /// Its own number.
    pub number: InodeNumber,
    /// Its directory. The root is its own.
    pub parent: InodeNumber,
    /// Its name in that directory.
    pub name: String,
    /// What it is.
    pub content: Content,
    /// Whether it lies in an ibdev's `ports/`, where values change while a job runs.
    pub in_ports: bool,
}

/// Everything that a view serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree {
    inodes: HashMap<InodeNumber, Inode>,
    ports: Vec<String>,
}

impl Tree {
    /// Lays out a snapshot's devices, and the farms that list them.
    pub fn render(snapshot: Snapshot) -> Self {
        let mut root = snapshot.sys;
        farms::build(&mut root);
        root.prune_links();
        let mut tree = Self { inodes: HashMap::new(), ports: Vec::new() };
        tree.insert("", InodeNumber::ROOT, false, Node::Dir(root));
        tree
    }

    /// The inode with this number.
    pub fn get(&self, number: InodeNumber) -> Option<&Inode> {
        self.inodes.get(&number)
    }

    /// The entry `name` of a directory.
    pub fn lookup(&self, dir: InodeNumber, name: &str) -> Option<&Inode> {
        let Content::Dir(entries) = &self.get(dir)?.content else { return None };
        let found =
            entries.binary_search_by(|entry| self.inodes[entry].name.as_str().cmp(name)).ok()?;
        self.get(entries[found])
    }

    /// The inode at a path from the root. Links are not followed.
    pub fn find(&self, path: &str) -> Option<&Inode> {
        path::parts(path)
            .try_fold(self.get(InodeNumber::ROOT)?, |dir, name| self.lookup(dir.number, name))
    }

    /// The entries of the directory at a path from the root, or none if there is no such directory.
    pub fn entries(&self, dir: &str) -> impl Iterator<Item = &Inode> {
        let entries = match self.find(dir).map(|dir| &dir.content) {
            Some(Content::Dir(entries)) => &entries[..],
            _ => &[],
        };
        entries.iter().map(|entry| &self.inodes[entry])
    }

    /// An inode's path from the root.
    pub fn path(&self, inode: &Inode) -> String {
        match self.get(inode.parent) {
            Some(parent) if inode.number != InodeNumber::ROOT => {
                path::join(&self.path(parent), &inode.name)
            }
            _ => String::new(),
        }
    }

    /// Every inode, in no order.
    pub fn inodes(&self) -> impl Iterator<Item = &Inode> {
        self.inodes.values()
    }

    /// The path of each ibdev's `ports/`.
    pub fn ports(&self) -> &[String] {
        &self.ports
    }

    fn insert(&mut self, at: &str, parent: InodeNumber, in_ports: bool, node: Node) -> InodeNumber {
        let (dir, name) = path::split(at);
        let mut number = if at.is_empty() { InodeNumber::ROOT } else { InodeNumber::of(at) };
        // Paths arrive in a fixed order, so even a collision resolves alike everywhere.
        while self.inodes.contains_key(&number) {
            number.0 += 1;
        }
        let (content, entries) = match node {
            Node::Dir(Dir(entries)) => (Content::Dir(Vec::new()), Some(entries)),
            Node::File(attribute) => (Content::File(attribute), None),
            Node::Link(target) => (Content::Link(path::relative(dir, &target)), None),
        };
        self.inodes
            .insert(number, Inode { number, parent, name: name.to_owned(), content, in_ports });

        if let Some(entries) = entries {
            let is_ports = !in_ports
                && name == "ports"
                && path::name(path::parent(dir)) == Class::Ibdev.name();
            if is_ports {
                self.ports.push(at.to_owned());
            }
            let insert = |(name, node): (String, Node)| {
                self.insert(&path::join(at, &name), number, in_ports || is_ports, node)
            };
            let content = Content::Dir(entries.into_iter().map(insert).collect());
            self.inodes.entry(number).and_modify(|inode| inode.content = content);
        }
        number
    }
}
