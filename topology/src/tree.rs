//! A view as a filesystem sees it: inodes.

use std::collections::{BTreeSet, HashMap};

use crate::inventory::{Class, Role, parent_device};
use crate::node::{Attribute, Dir, Node};
use crate::snapshot::Snapshot;
use crate::{farms, netdevs, path};

/// An inode's number: a hash of its path, so that another process serving the same view, even
/// one captured later, picks the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InodeNumber(pub u64);

impl InodeNumber {
    /// FUSE fixes this one.
    pub const ROOT: Self = Self(1);

    /// That of a path from the root, by FNV-1a. A mount outlasts an upgrade, so it never changes.
    pub fn of(path: &str) -> Self {
        if path.is_empty() {
            return Self::ROOT;
        }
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
    net_dirs: Vec<String>,
}

impl Tree {
    /// The directories of a container's `/sys` that a view covers: all that name devices.
    pub const COVERED: [&str; 6] = ["bus", "class", "dev", "devices", "kernel", "module"];

    /// As [`render`](Self::render), with the directories that a container's mounts need.
    pub fn for_container(mut snapshot: Snapshot, is_this_host: bool) -> Self {
        let mut net_dirs = BTreeSet::from([netdevs::FARM, netdevs::VIRTUAL].map(String::from));
        if is_this_host {
            let inventory = &snapshot.inventory;
            let nics = inventory.functions.values().filter(|function| function.role == Role::Nic);
            let devices = inventory.of(Class::Netdev).chain(inventory.of(Class::Ibdev));
            let parents = devices.filter_map(|device| parent_device(device.1));
            let parents = parents.chain(nics.map(|function| function.path.as_str()));
            net_dirs.extend(parents.map(|parent| path::join(parent, "net")));
        }
        for dir in net_dirs.iter().map(String::as_str).chain(Self::COVERED) {
            snapshot.sys.make(dir);
        }
        Self { net_dirs: net_dirs.into_iter().collect(), ..Self::render(snapshot) }
    }

    /// The directories that hold a container's own netdevs, or links to them.
    pub fn net_dirs(&self) -> &[String] {
        &self.net_dirs
    }

    /// Lays out a snapshot's devices, and the farms that list them.
    pub fn render(snapshot: Snapshot) -> Self {
        let mut root = snapshot.sys;
        farms::build(&mut root);
        root.prune_links();
        let mut tree = Self { inodes: HashMap::new(), ports: Vec::new(), net_dirs: Vec::new() };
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
        let mut number = InodeNumber::of(at);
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
