//! The filesystems that make up a view.

use std::fs::File;
use std::io;
use std::sync::Arc;

use fuser::{BackgroundSession, Config, Session, SessionACL};
use topology::{LiveSysfs, Tree};

use super::net_fs::NetFs;
use super::resume::resume;
use super::view_fs::{Readers, ViewFs};

/// One of a view's filesystems. The first serves all that the others are not bound over.
pub(crate) enum Filesystem {
    Cached(ViewFs),
    Ports(ViewFs, Vec<String>),
    Netdevs(NetFs, Vec<String>),
}

impl Filesystem {
    pub(crate) const NAMES: [&str; 3] = ["cached", "ports", "netdevs"];

    pub(crate) fn all(
        tree: &Arc<Tree>,
        live: Option<LiveSysfs>,
        readers: Option<&Arc<Readers>>,
    ) -> Vec<Self> {
        let cached = Self::Cached(ViewFs::new(tree.clone(), None, None));
        let ports = live.filter(|_| !tree.ports().is_empty()).map(|live| {
            let fs = ViewFs::new(tree.clone(), Some(live), readers.cloned());
            Self::Ports(fs, tree.ports().to_vec())
        });
        let netdevs = readers.map(|readers| {
            Self::Netdevs(NetFs::new(tree.clone(), readers.clone()), tree.net_dirs().to_vec())
        });
        [cached].into_iter().chain(ports).chain(netdevs).collect()
    }

    pub(crate) fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Cached(_) => 0,
            Self::Ports(..) => 1,
            Self::Netdevs(..) => 2,
        }]
    }

    fn config(&self) -> Config {
        match self {
            Self::Cached(fs) | Self::Ports(fs, _) => fs.config(),
            Self::Netdevs(..) => Config::default(),
        }
    }

    pub(crate) fn start(self, device: File) -> io::Result<BackgroundSession> {
        let (device, acl, config) = (device.into(), SessionACL::All, self.config());
        match self {
            Self::Cached(fs) | Self::Ports(fs, _) => {
                Session::from_fd(fs, device, acl, config)?.spawn()
            }
            Self::Netdevs(fs, _) => Session::from_fd(fs, device, acl, config)?.spawn(),
        }
    }

    /// Serves a connection that is mounted already.
    pub(crate) fn resume(self, device: &File) -> io::Result<BackgroundSession> {
        let config = self.config();
        match self {
            Self::Cached(fs) | Self::Ports(fs, _) => resume(fs, device, config)?.spawn(),
            Self::Netdevs(fs, _) => resume(fs, device, config)?.spawn(),
        }
    }
}
