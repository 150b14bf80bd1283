//! The plugin's side of the control sockets. Every call blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::IgnoredAny;
use service::config::{Config, Resource};
use service::control::cused::{self, Lease, LeaseRequest, NewLease};
use service::control::sysfsd::{self, Devices, NewView, View, ViewRequest};
use service::control::{ErrorCode, Labels, call};
use service::{Edits, Name};

use crate::api::{Allocation, CdiDevice, DeviceNode, Mount};
use crate::checkpoint;
use crate::slot::Slot;

const RESOURCE: &str = "gpugate.io/resource";
const IDS: &str = "gpugate.io/ids";
const SHARED: &str = "gpugate.io/shared";
/// It keeps NVIDIA's toolkit from adding real nodes.
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// A lease or a view that the plugin has made.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) name: Name,
    pub(crate) resource: String,
    pub(crate) slots: Vec<Slot>,
    /// Whether its NICs may have other holders.
    pub(crate) is_shared: bool,
}

impl Grant {
    fn labels(&self) -> Labels {
        let ids: Vec<_> = self.slots.iter().map(Slot::to_string).collect();
        let labels = [(RESOURCE, self.resource.clone()), (IDS, ids.join(" "))].into_iter();
        let shared = self.is_shared.then(|| (SHARED, "true".to_owned()));
        labels.chain(shared).map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// `None` for what is somebody else's.
    fn from_labels(name: Name, labels: &Labels) -> Option<Self> {
        Some(Self {
            name,
            resource: labels.get(RESOURCE)?.clone(),
            slots: Slot::parse_all(labels.get(IDS)?.split(' ')).ok()?,
            is_shared: labels.contains_key(SHARED),
        })
    }

    fn devices(&self, of: fn(&Slot) -> Option<String>) -> Vec<String> {
        self.slots.iter().filter_map(of).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

#[derive(Debug)]
pub(crate) struct Daemons {
    sysfsd: PathBuf,
    /// `None` when sysfsd serves alone.
    cused: Option<PathBuf>,
    /// Whether the runtime gets a CDI name, whose hook joins a container's leases.
    pub(crate) uses_cdi: bool,
}

impl Daemons {
    pub(crate) fn new(config: &Config) -> Self {
        let has_cused = !config.kubernetes.sysfsd_only;
        Self {
            sysfsd: config.run_dir.join(sysfsd::SOCKET),
            cused: has_cused.then(|| config.run_dir.join(cused::SOCKET)),
            uses_cdi: has_cused && config.kubernetes.cdi,
        }
    }

    /// What a grant is, for the log.
    pub(crate) fn noun(&self) -> &'static str {
        if self.cused.is_some() { "lease" } else { "view" }
    }

    pub(crate) fn devices(&self) -> Result<Devices> {
        call(&self.sysfsd, &ViewRequest::Devices {})
    }

    pub(crate) fn grants(&self) -> Result<Vec<Grant>> {
        let all: Vec<(Name, Labels)> = match &self.cused {
            Some(socket) => {
                let leases: Vec<Lease> = call(socket, &LeaseRequest::List {})?;
                leases.into_iter().map(|lease| (lease.name, lease.labels)).collect()
            }
            None => {
                let views: Vec<View> = call(&self.sysfsd, &ViewRequest::List {})?;
                views.into_iter().map(|view| (view.name, view.labels)).collect()
            }
        };
        Ok(all.into_iter().filter_map(|(name, labels)| Grant::from_labels(name, &labels)).collect())
    }

    /// Makes a grant, and the reply that gives it to a container.
    pub(crate) fn create(
        &self,
        resource: &Resource,
        slots: &[Slot],
    ) -> Result<(Grant, Allocation)> {
        let grant = Grant {
            name: Name::random()?,
            resource: resource.name.clone(),
            slots: slots.to_vec(),
            is_shared: resource.is_shared(),
        };
        let (name, labels) = (Some(grant.name.clone()), grant.labels());
        let (gpus, nics) = (grant.devices(|it| it.gpu.clone()), grant.devices(|it| it.nic.clone()));
        let mut allocation = if let Some(socket) = &self.cused {
            let capabilities = resource.capabilities.to_string();
            let new = NewLease { name, gpus, nics, capabilities, labels, ..NewLease::default() };
            let lease: Lease = call(socket, &LeaseRequest::Create(new))?;
            if self.uses_cdi { by_cdi(lease) } else { by_edits(lease.edits) }
        } else {
            let new = NewView { name, gpus, nics, labels };
            by_edits(call::<View>(&self.sysfsd, &ViewRequest::Create(new))?.edits)
        };
        checkpoint::mark(&mut allocation, &grant);
        Ok((grant, allocation))
    }

    /// cused refuses while a container still runs on the lease.
    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        let reply: Result<IgnoredAny> = match &self.cused {
            Some(socket) => call(socket, &LeaseRequest::Remove { name, force: false }),
            None => call(&self.sysfsd, &ViewRequest::Remove { name }),
        };
        match reply {
            // An operator has removed the lease since it was listed.
            Err(error) if ErrorCode::of(&error) == ErrorCode::NotFound => Ok(()),
            other => other.map(drop),
        }
    }
}

fn by_cdi(lease: Lease) -> Allocation {
    Allocation {
        cdi_devices: vec![CdiDevice { name: lease.cdi_device }],
        // A runtime with CDI turned off ignores the name, and must not fall back on every GPU.
        env: lease.edits.env.into_iter().filter(|(name, _)| name == VISIBLE_DEVICES).collect(),
        ..Allocation::default()
    }
}

fn by_edits(edits: Edits) -> Allocation {
    let text = |path: &Path| path.display().to_string();
    let node = |it: &service::Node| DeviceNode {
        path: text(&it.path),
        host_path: text(&it.host_path),
        permissions: "rw".to_owned(),
    };
    let mount = |it: &service::Mount| Mount {
        path: text(&it.path),
        host_path: text(&it.host_path),
        read_only: true,
    };
    Allocation {
        nodes: edits.nodes.iter().map(node).collect(),
        mounts: edits.mounts.iter().map(mount).collect(),
        env: edits.env.into_iter().collect(),
        ..Allocation::default()
    }
}

#[test]
fn removing_a_lease_that_is_gone_succeeds_and_one_in_use_does_not() {
    use service::wire;

    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.run_dir = dir.path().into();
    let daemons = Daemons::new(&config);
    let cused = std::os::unix::net::UnixListener::bind(dir.path().join(cused::SOCKET)).unwrap();
    for (code, is_removed) in [("not-found", true), ("in-use", false)] {
        std::thread::scope(|scope| {
            let removal = scope.spawn(|| daemons.remove("job".parse().unwrap()));
            let (stream, _) = cused.accept().unwrap();
            wire::receive::<IgnoredAny>(&stream).unwrap();
            let reply = serde_json::json!({ "version": 1, "error": "no", "code": code });
            wire::send(&stream, &reply, &[]).unwrap();
            assert_eq!(removal.join().unwrap().is_ok(), is_removed, "{code}");
        });
    }
}
