//! What a family of devices provides.

use std::borrow::Cow;
use std::ffi::CStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use capabilities::{Capabilities, Capability};
use launch::seccomp::Rule;
use rustix::thread::CapabilitySet;
use service::config::Config;
use service::control::cused::{JoinReply, LeaseReply, NewLease};
use topology::Snapshot;
use topology::remap::{Manifest, MigRecord};

use super::diagnosis::{Diagnosis, Host};
use super::granting::Granting;
use super::helper::Helper;
use super::tables::TableOptions;
use crate::lease::window::FilterFacts;
use crate::lease::{IoctlSet, Lease, ListedGpu};
use crate::transport::cuse::Channel;
use crate::transport::{Opening, Reply, Request};

/// A driver's nodes, trapped ioctls, verdicts and files.
pub(crate) trait Family: Sync {
    fn name(&self) -> &'static str;

    /// Adds the family's share to a new lease. Even if the lease has none of the family's devices,
    /// this must name the ioctls to trap. Gives what will judge the devices' requests.
    fn grant(&self, granting: &mut Granting<'_>) -> Result<Option<Box<dyn Proxy>>>;

    /// The ioctls that any version of the driver acts on.
    fn ioctls_of_every_driver(&self, tables: &TableOptions) -> Result<Vec<IoctlSet>>;

    /// How the names of the family's open files begin in `/proc`. A job that holds such a file
    /// cannot be saved.
    fn open_file_prefixes(&self) -> &'static [&'static str];

    /// The devices that a container may ask `gpugate-runtime` for.
    fn catalog(&self) -> Option<Catalog> {
        None
    }

    /// The family's part of `cused doctor`.
    fn diagnose(&self, _host: &Host<'_>, _report: &mut Diagnosis) {}

    /// Hides what the driver says of other leases' devices, in the procfs at `proc`.
    fn cover_proc(
        &self,
        _proc: &Path,
        _gpus: &[ListedGpu],
        _instances: &[MigRecord],
    ) -> Result<()> {
        Ok(())
    }

    /// The paths that `cover_proc` mounts on, or below. A checkpoint leaves those mounts out.
    fn covered_in_proc(&self) -> &'static [&'static str] {
        &[]
    }

    /// Adds the driver's libraries and programs to the daemon's replies, as mounts for a runtime
    /// that has no CDI, with a warning for any that the host lacks.
    fn add_file_mounts(&self, _config: &Config, _replies: &mut [LeaseReply]) {}

    /// Names the same files to the CDI hook.
    fn list_files(&self, _config: &Config, _granted: Capabilities, _reply: &mut JoinReply) {}

    /// Puts those files into a container. Runs in the hook, in the container's mount namespace.
    fn install_files(&self, _rootfs: &Rootfs, _reply: &JoinReply) -> Result<()> {
        Ok(())
    }
}

/// A family's devices on this host, as one CDI kind.
pub(crate) struct Catalog {
    /// The kind's name after `gpugate.io/`.
    pub(crate) class: &'static str,
    /// A directory with an entry for each device, by a name that a lease takes.
    pub(crate) dir: PathBuf,
    /// The other names of the device that has this entry.
    pub(crate) aliases: fn(&Path) -> Vec<String>,
    /// Where a request for a lease names such devices.
    pub(crate) list_in: fn(&mut NewLease) -> &mut Vec<String>,
}

/// A family's state for one lease. The lease's worker takes it over.
pub(crate) trait Proxy: Send + Sync {
    /// Judges a request, and carries it out unless it is to run in the caller. The entry is for
    /// the log and the trace; there is none for a caller that has gone, or for a repeated call.
    fn serve(&self, request: &Request<'_>, audits: bool) -> (Reply, Option<Entry<'_>>);

    /// What the worker must keep when it confines itself.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Runs in the worker before it has threads or is confined. A process that this forks must
    /// call `confine_child` with its name.
    fn start(&mut self, _confine_child: &dyn Fn(&CStr) -> Result<()>) -> Result<()> {
        Ok(())
    }

    /// Whether the worker must enforce the fence for the processes under such a filter.
    fn needs_fence(&self, _filter: FilterFacts) -> bool {
        false
    }

    /// Why `write` is denied, if the real driver would take it.
    fn why_no_write(&self) -> Option<&'static str> {
        None
    }

    /// Adds what a restore must know of the devices. `view` is what the lease's job sees.
    fn record(&self, _lease: &Lease, _view: &Snapshot, _manifest: &mut Manifest) -> Result<()> {
        Ok(())
    }
}

/// What a family adds to the worker's rights.
pub(crate) struct Needs {
    pub(crate) capabilities: CapabilitySet,
    /// Whether the worker must run as a user that no other process has.
    pub(crate) own_user: bool,
    /// Rules that allow system calls, such as the ioctls that the family forwards.
    pub(crate) rules: Vec<Rule>,
}

impl Default for Needs {
    fn default() -> Self {
        Self { capabilities: CapabilitySet::empty(), own_user: false, rules: Vec::new() }
    }
}

/// A request's verdict, for the log, the trace and the audit.
pub(crate) struct Entry<'a> {
    pub(crate) name: Cow<'a, str>,
    /// Any one of these capabilities allows the request.
    pub(crate) needs: &'static [Capability],
    pub(crate) fate: Fate,
}

pub(crate) enum Fate {
    Denied(String),
    /// Denied with no warning, as libraries then ask again in another form.
    DeniedQuietly(String),
    InCaller,
    /// With the status that the caller finds in its struct.
    Forwarded(Option<u32>),
}

/// The root directory of a container that is about to start.
pub(crate) struct Rootfs {
    /// As the container will see it.
    pub(crate) root: File,
    /// As the runtime sees it, which is writable even if the container's is not.
    pub(crate) backing: File,
    pub(crate) is_read_only: bool,
    /// The directories of the container's `LD_LIBRARY_PATH`.
    pub(crate) library_path: Vec<PathBuf>,
}

/// All that a lease's worker takes over.
pub(crate) struct Holdings {
    /// Each with its device's index.
    pub(crate) channels: Vec<(usize, Channel)>,
    /// One for each device.
    pub(crate) openings: Vec<Opening>,
    /// Each with its family's name.
    pub(crate) proxies: Vec<(&'static str, Box<dyn Proxy>)>,
    /// Processes that end with the worker.
    pub(crate) helpers: Vec<Helper>,
}
