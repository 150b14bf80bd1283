//! The plugin's side of the control sockets. Every call blocks.

use std::path::PathBuf;

use anyhow::Result;
use serde::de::IgnoredAny;
use service::config::{Config, Resource};
use service::control::cused::{self, Lease, LeaseOptions, LeaseRequest, NewLease, State};
use service::control::sysfsd::{self, DevicesReply, NewView, View, ViewRequest};
use service::control::{ErrorCode, call};
use service::{Edits, Name};

use crate::allocator::Grant;

/// How a runtime gives a grant to a container.
#[derive(Debug)]
pub(crate) struct Delivery {
    /// The lease's CDI name, if the runtime is to use that in place of `edits`.
    pub(crate) cdi_device: Option<String>,
    pub(crate) edits: Edits,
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

    /// The word for a grant in the log.
    pub(crate) fn noun(&self) -> &'static str {
        if self.cused.is_some() { "lease" } else { "view" }
    }

    pub(crate) fn devices(&self) -> Result<DevicesReply> {
        call(&self.sysfsd, &ViewRequest::Devices {})
    }

    pub(crate) fn grants(&self) -> Result<Vec<Grant>> {
        Ok(match &self.cused {
            Some(socket) => {
                let leases: Vec<Lease> = call(socket, &LeaseRequest::List {})?;
                let grant = |Lease { name, labels, state, .. }| {
                    Some(Grant {
                        is_closed: state != State::Open,
                        ..Grant::from_labels(name, &labels)?
                    })
                };
                leases.into_iter().filter_map(grant).collect()
            }
            None => {
                let views: Vec<View> = call(&self.sysfsd, &ViewRequest::List {})?;
                views.into_iter().filter_map(|it| Grant::from_labels(it.name, &it.labels)).collect()
            }
        })
    }

    /// Makes a grant's lease, with the resource's settings, or its view when sysfsd serves alone.
    pub(crate) fn create(&self, grant: &Grant, resource: &Resource) -> Result<Delivery> {
        let (name, labels) = (Some(grant.name.clone()), grant.labels());
        let gpus = grant.gpus().into_iter().cloned().collect();
        // A name may have passed to another NIC since the devices were read.
        let select = |name: &String| {
            grant.nic_identities.get(name).map_or(name.clone(), |it| it.to_string())
        };
        let nics = grant.nics().into_iter().map(select).collect();
        Ok(if let Some(socket) = &self.cused {
            let capabilities = resource.capabilities.to_string();
            let new = NewLease { name, gpus, nics, capabilities, labels, ..NewLease::default() };
            let mut options = LeaseOptions::default();
            options.isolation = resource.isolation;
            options.imex_channel = resource.imex_channel;
            let lease: Lease = call(socket, &LeaseRequest::create(new, options))?;
            Delivery { cdi_device: self.uses_cdi.then_some(lease.cdi_device), edits: lease.edits }
        } else {
            let new = NewView { name, gpus, nics, labels };
            let view: View = call(&self.sysfsd, &ViewRequest::Create(new))?;
            Delivery { cdi_device: None, edits: view.edits }
        })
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
