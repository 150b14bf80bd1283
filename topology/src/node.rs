//! A sysfs in memory.

use std::collections::BTreeMap;

use nix::errno::Errno;

use crate::path;

/// What reading a file gives: its bytes, or the error.
pub type Value = Result<Vec<u8>, Errno>;

/// A file in sysfs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attribute {
    /// The permission bits.
    pub mode: u16,
    /// What reading it gives.
    pub value: Value,
}

impl Attribute {
    pub(crate) const READ_ONLY: u16 = 0o444;

    /// A file with the mode that the kernel gives to that name, for sources that keep no modes.
    pub(crate) fn named(name: &str, value: Value) -> Self {
        const WRITABLE: &[&str] = &[
            "broken_parity_status",
            "carrier",
            "config",
            "control",
            "d3cold_allowed",
            "driver_override",
            "enable",
            "flags",
            "ifalias",
            "msi_bus",
            "mtu",
            "node_desc",
            "nr_hugepages",
            "numa_node",
            "sriov_numvfs",
            "tx_queue_len",
            "uevent",
        ];
        let mode = if WRITABLE.contains(&name) { 0o644 } else { Self::READ_ONLY };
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

    /// The directory at `path`, made if need be. It replaces a file or link in its way.
    pub(crate) fn make(&mut self, path: &str) -> &mut Self {
        path::parts(path).fold(self, |dir, name| {
            if !matches!(dir.0.get(name), Some(Node::Dir(_))) {
                dir.0.insert(name.to_owned(), Node::Dir(Self::default()));
            }
            match dir.0.get_mut(name) {
                Some(Node::Dir(child)) => child,
                _ => unreachable!("made just above"),
            }
        })
    }

    /// Adds a node unless there is one already; directories are merged.
    pub(crate) fn add(&mut self, path: &str, node: Node) -> &mut Self {
        let (dir, name) = path::split(path);
        let dir = self.make(dir);
        match (dir.0.get_mut(name), node) {
            (None, node) => _ = dir.0.insert(name.to_owned(), node),
            (Some(Node::Dir(old)), Node::Dir(new)) => {
                for (name, node) in new.0 {
                    old.add(&name, node);
                }
            }
            _ => {}
        }
        self
    }

    pub(crate) fn add_value(&mut self, path: &str, value: Value) -> &mut Self {
        self.add(path, Node::File(Attribute::named(path::name(path), value)))
    }

    /// Adds a file of one line.
    pub(crate) fn add_line(&mut self, path: &str, line: impl std::fmt::Display) -> &mut Self {
        self.add_value(path, Ok(format!("{line}\n").into_bytes()))
    }

    /// Gives a file another line, or adds it.
    pub(crate) fn set_line(&mut self, name: &str, line: impl std::fmt::Display) -> &mut Self {
        if let Some(Node::File(file)) = self.0.get_mut(name) {
            file.value = Ok(format!("{line}\n").into_bytes());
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
        visit(path, self);
        for (name, node) in &self.0 {
            if let Node::Dir(dir) = node {
                dir.walk(&path::join(path, name), visit);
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
