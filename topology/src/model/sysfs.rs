//! One way to read a sysfs, on disk or in memory, so that capturing a host and narrowing a
//! snapshot are the same code.

use crate::error::Result;
use crate::model::node::{Attribute, Dir, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Dir,
    File,
    Link,
}

pub(crate) type Listing = Vec<(String, Kind)>;

/// A sysfs that can be read. No method follows a link, and each gives `None` where there is nothing
/// of its kind.
pub(crate) trait Sysfs {
    /// A directory's entries, sorted by name.
    fn list(&self, dir: &str) -> Result<Option<Listing>>;

    /// A file that any user may read.
    fn attribute(&self, path: &str) -> Result<Option<Attribute>>;

    /// A link's target, as a path from the root.
    fn link(&self, path: &str) -> Result<Option<String>>;

    fn line(&self, path: &str) -> Result<Option<String>> {
        Ok(self.attribute(path)?.and_then(|file| file.text().map(str::to_owned)))
    }

    fn names(&self, dir: &str, kind: Kind) -> Result<Vec<String>> {
        let entries = self.list(dir)?.into_iter().flatten();
        Ok(entries.filter(|entry| entry.1 == kind).map(|entry| entry.0).collect())
    }
}

impl Node {
    fn kind(&self) -> Kind {
        match self {
            Self::Dir(_) => Kind::Dir,
            Self::File(_) => Kind::File,
            Self::Link(_) => Kind::Link,
        }
    }
}

impl Sysfs for Dir {
    fn list(&self, dir: &str) -> Result<Option<Listing>> {
        Ok(self
            .dir(dir)
            .map(|dir| dir.0.iter().map(|(name, node)| (name.clone(), node.kind())).collect()))
    }

    fn names(&self, dir: &str, kind: Kind) -> Result<Vec<String>> {
        let entries = self.dir(dir).into_iter().flat_map(|dir| &dir.0);
        Ok(entries.filter(|entry| entry.1.kind() == kind).map(|entry| entry.0.clone()).collect())
    }

    fn attribute(&self, path: &str) -> Result<Option<Attribute>> {
        Ok(match self.get(path) {
            Some(Node::File(attribute)) => Some(attribute.clone()),
            _ => None,
        })
    }

    fn link(&self, path: &str) -> Result<Option<String>> {
        Ok(match self.get(path) {
            Some(Node::Link(target)) => Some(target.clone()),
            _ => None,
        })
    }
}
