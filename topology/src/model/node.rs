//! A sysfs in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{Display, Write};

use nix::errno::Errno;

use crate::model::path;

/// The result of reading a file: its bytes, or the error.
pub type Value = Result<Vec<u8>, Errno>;

/// A file in sysfs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attribute {
    /// The permission bits.
    pub mode: u16,
    /// The result of reading the file.
    pub value: Value,
}

impl Attribute {
    pub(crate) const READ_ONLY: u16 = 0o444;

    /// A file with the mode that the kernel gives to that name, for sources that keep no modes.
    pub(crate) fn named(name: &str, value: Value) -> Self {
        let mode = match name {
            "broken_parity_status"
            | "carrier"
            | "config"
            | "control"
            | "d3cold_allowed"
            | "driver_override"
            | "enable"
            | "flags"
            | "ifalias"
            | "msi_bus"
            | "mtu"
            | "node_desc"
            | "nr_hugepages"
            | "numa_node"
            | "sriov_numvfs"
            | "tx_queue_len"
            | "uevent" => 0o644,
            _ => Self::READ_ONLY,
        };
        Self { mode, value }
    }

    /// The value without its trailing newline.
    pub(crate) fn text(&self) -> Option<&str> {
        str::from_utf8(self.value.as_ref().ok()?).ok().map(|text| text.trim_end_matches('\n'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Dir(Dir),
    File(Attribute),
    /// The target's path from the root, so no link can lead out of the tree.
    Link(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dir(pub(crate) BTreeMap<String, Node>);

impl Dir {
    pub(crate) fn dir(&self, path: &str) -> Option<&Self> {
        path::parts(path).try_fold(self, |dir, name| match dir.0.get(name) {
            Some(Node::Dir(child)) => Some(child),
            _ => None,
        })
    }

    pub(crate) fn get(&self, path: &str) -> Option<&Node> {
        let (dir, name) = path::split(path);
        self.dir(dir)?.0.get(name)
    }

    pub(crate) fn text(&self, path: &str) -> Option<&str> {
        match self.get(path)? {
            Node::File(attribute) => attribute.text(),
            _ => None,
        }
    }

    /// The file or link that stands where `path` needs a directory, with its own path.
    pub(crate) fn obstacle<'a>(&self, path: &'a str) -> Option<(&'a str, &Node)> {
        let (mut dir, mut start) = (self, 0);
        for name in path::parts(path) {
            match dir.0.get(name)? {
                Node::Dir(below) => (dir, start) = (below, start + name.len() + 1),
                node => return Some((&path[..start + name.len()], node)),
            }
        }
        None
    }

    /// The directory at `path`, made if need be. It replaces a file or link in its way.
    pub(crate) fn make(&mut self, path: &str) -> &mut Self {
        path::parts(path).fold(self, |dir, name| {
            let node = dir.0.entry(name.to_owned()).or_insert(Node::Dir(Self::default()));
            if !matches!(node, Node::Dir(_)) {
                *node = Node::Dir(Self::default());
            }
            match node {
                Node::Dir(child) => child,
                _ => unreachable!("made just above"),
            }
        })
    }

    /// Adds a node unless there is one already; directories are merged.
    pub(crate) fn add(&mut self, path: &str, node: Node) -> &mut Self {
        let (dir, name) = path::split(path);
        self.make(dir).merge(name.to_owned(), node);
        self
    }

    fn merge(&mut self, name: String, node: Node) {
        match self.0.entry(name) {
            Entry::Vacant(vacant) => _ = vacant.insert(node),
            Entry::Occupied(old) => {
                if let (Node::Dir(old), Node::Dir(new)) = (old.into_mut(), node) {
                    new.0.into_iter().for_each(|(name, node)| old.merge(name, node));
                }
            }
        }
    }

    pub(crate) fn add_value(&mut self, path: &str, value: Value) -> &mut Self {
        self.add(path, Node::File(Attribute::named(path::name(path), value)))
    }

    /// Adds a file of one line.
    pub(crate) fn add_line(&mut self, path: &str, line: impl Display) -> &mut Self {
        self.add_value(path, Ok(with_newline(line)))
    }

    /// Gives a file another line, or adds it.
    pub(crate) fn set_line(&mut self, name: &str, line: impl Display) -> &mut Self {
        if let Some(Node::File(file)) = self.0.get_mut(name) {
            file.value = Ok(with_newline(&line));
        }
        self.add_line(name, line)
    }

    /// Adds a link, and the directory that it leads to. For the root only.
    pub(crate) fn add_link(&mut self, path: &str, target: &str) -> &mut Self {
        self.make(target);
        self.add(path, Node::Link(target.to_owned()))
    }

    /// Visits this directory and all below it, in a stable order.
    pub(crate) fn walk<'a>(&'a self, path: &str, visit: &mut impl FnMut(&str, &'a Self)) {
        self.walk_from(&mut path.to_owned(), visit);
    }

    fn walk_from<'a>(&'a self, path: &mut String, visit: &mut impl FnMut(&str, &'a Self)) {
        visit(path, self);
        let length = path.len();
        for (name, node) in &self.0 {
            if let Node::Dir(dir) = node {
                path::push(path, name);
                dir.walk_from(path, visit);
                path.truncate(length);
            }
        }
    }

    /// Drops every link that does not lead to a directory, which also rules out loops.
    pub(crate) fn prune_links(&mut self) {
        let mut dangling = Vec::new();
        self.walk("", &mut |path, dir| {
            for (name, node) in &dir.0 {
                if matches!(node, Node::Link(to) if to.is_empty() || self.dir(to).is_none()) {
                    dangling.push((path.to_owned(), name.clone()));
                }
            }
        });
        for (dir, name) in dangling {
            self.make(&dir).0.remove(&name);
        }
    }
}

fn with_newline(line: impl Display) -> Vec<u8> {
    // Most lines fit, and the allocator would give no less.
    let mut text = String::with_capacity(24);
    let _ = writeln!(text, "{line}");
    text.into_bytes()
}
