//! Reading a rendered tree as the kernel would, with no mount.

#![allow(dead_code, clippy::unwrap_used)]

use std::path::Path;

use topology::{Content, Inode, InodeNumber, Selection, Snapshot, Tree, Value, load};

pub(crate) fn all() -> Selection {
    Selection::default()
}

pub(crate) fn gpu(name: &str) -> Selection {
    all().gpus([name])
}

pub(crate) fn nic(name: &str) -> Selection {
    all().nics([name])
}

#[track_caller]
pub(crate) fn snapshot(source: impl AsRef<Path>, selection: &Selection) -> Snapshot {
    load(source.as_ref(), selection).unwrap_or_else(|error| panic!("{error}")).snapshot
}

#[track_caller]
pub(crate) fn view(source: impl AsRef<Path>, selection: &Selection) -> View {
    View(Tree::render(snapshot(source, selection)))
}

/// Asserts that a source is refused with a message that holds each of `phrases`.
#[track_caller]
pub(crate) fn refused(source: impl AsRef<Path>, selection: &Selection, phrases: &[&str]) {
    let message =
        load(source.as_ref(), selection).map(drop).expect_err("it was accepted").to_string();
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message:?} lacks one of {phrases:?}"
    );
}

pub(crate) fn file_with(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub(crate) struct View(pub(crate) Tree);

impl View {
    /// Follows links. It gives `None` for a path that dangles or leaves the tree.
    pub(crate) fn resolve(&self, from: InodeNumber, path: &str) -> Option<&Inode> {
        path.split('/').try_fold(self.0.get(from)?, |dir, name| {
            let next = match name {
                ".." if dir.number == InodeNumber::ROOT => None,
                ".." => self.0.get(dir.parent),
                _ => self.0.lookup(dir.number, name),
            }?;
            match &next.content {
                Content::Link(text) => self.resolve(dir.number, text),
                _ => Some(next),
            }
        })
    }

    pub(crate) fn realpath(&self, path: &str) -> Option<String> {
        self.resolve(InodeNumber::ROOT, path).map(|inode| self.0.path(inode))
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.realpath(path).is_some()
    }

    pub(crate) fn ls(&self, dir: &str) -> Vec<&str> {
        let entries = self
            .realpath(dir)
            .map(|dir| self.0.entries(&dir).map(|entry| entry.name.as_str()).collect());
        entries.unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn read(&self, path: &str) -> Value {
        match self.resolve(InodeNumber::ROOT, path).map(|inode| &inode.content) {
            Some(Content::File(file)) => file.value.clone(),
            other => panic!("{path} is {other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn text(&self, path: &str) -> String {
        String::from_utf8(self.read(path).unwrap()).unwrap()
    }

    /// Every function can be found the way that NCCL looks for it, and every link leads somewhere.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        for inode in self.0.inodes() {
            if let Content::Link(text) = &inode.content {
                assert!(
                    self.resolve(inode.parent, text).is_some(),
                    "{} -> {text}",
                    self.0.path(inode)
                );
            }
        }
        for id in self.ls("bus/pci/devices") {
            let function = self.realpath(&format!("bus/pci/devices/{id}")).unwrap();
            let bus = id.rsplit_once(':').unwrap().0;
            assert_eq!(
                self.realpath(&format!("class/pci_bus/{bus}/../../{id}")),
                Some(function.clone())
            );
            assert_eq!(self.realpath(&format!("{function}/subsystem")).unwrap(), "bus/pci");
        }
    }
}
