//! The daemon's views. Each is a record on disk, a mount, and connections in systemd's fd store.
//!
//! They are made in that order, so a view whose connections are all in the store is whole, and
//! any other is mounted afresh.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use launch::mounts::is_mount_point;
use rustix::mount::{UnmountFlags, unmount};
use serde::{Deserialize, Serialize};
use service::config::Config;
use service::control::sysfsd::{NewView, View};
use service::control::{ErrorCode, Labels};
use service::records::{self, Records};
use service::systemd::Inherited;
use service::{Name, lock};
use topology::{LiveSysfs, Selection, Snapshot, Tree};

use super::{assemble, connections, edits};
use crate::fs::{Filesystem, Readers, Server};

#[derive(Serialize, Deserialize)]
struct Record {
    created: u64,
    labels: Labels,
    /// Whether the snapshot is of this host.
    live: bool,
    /// Whether a container gets nodes along with it, as it does without cused.
    nodes: bool,
    snapshot: String,
}

impl records::Record for Record {
    const FORMAT: &str = "gpugate-view";
    const VERSION: u32 = 1;
}

pub(super) struct Views<'a> {
    config: &'a Config,
    records: Records,
    pub(super) readers: Arc<Readers>,
    mounted: Mutex<BTreeMap<Name, View>>,
}

impl<'a> Views<'a> {
    pub(super) fn recover(config: &'a Config, inherited: &mut Inherited) -> Result<Self> {
        let records = Records::open(config.state_dir.join("views"))?;
        let views = Self { config, records, readers: Arc::default(), mounted: Mutex::default() };
        let dir = config.run_dir.join("views");
        records::make_private(&dir)?;
        for name in records::names(&dir, "").iter().filter(|name| !views.records.has(name)) {
            let _ = views.take_down(name).inspect_err(|error| tracing::error!("{error:#}"));
        }
        for (name, record) in views.records.load::<Record>() {
            let view = Snapshot::from_yaml(&record.snapshot)
                .map_err(Into::into)
                .and_then(|snapshot| views.bring_up(&name, &record, snapshot, Some(inherited)));
            match view {
                Ok(view) => _ = lock(&views.mounted).insert(name, view),
                Err(error) => tracing::error!("view {name}: {error:#}"),
            }
        }
        Ok(views)
    }

    pub(super) fn list(&self) -> Vec<View> {
        lock(&self.mounted).values().cloned().collect()
    }

    pub(super) fn create(&self, new: NewView) -> Result<View> {
        let selection = Selection::default().gpus(new.gpus).nics(new.nics);
        let machine = topology::load(&self.config.sysfsd.source, &selection)?;
        let name = new.name.map_or_else(Name::random, Ok)?;
        let record = Record {
            created: records::now(),
            labels: new.labels,
            live: machine.live.is_some(),
            nodes: true,
            snapshot: machine.snapshot.to_yaml()?,
        };
        let mounted = &mut lock(&self.mounted);
        if self.records.has(&name) {
            return Err(ErrorCode::AlreadyExists.error(format!("there is a view {name} already")));
        }
        self.add(mounted, name, &record, machine.snapshot)
    }

    pub(super) fn serve(&self, name: Name, text: String, labels: Labels) -> Result<View> {
        let snapshot = Snapshot::from_yaml(&text)
            .map_err(|error| ErrorCode::BadRequest.error(format!("the snapshot: {error}")))?;
        let record =
            Record { created: records::now(), labels, live: true, nodes: false, snapshot: text };
        let mounted = &mut lock(&self.mounted);
        if mounted.get(&name).is_some_and(|old| old.labels != record.labels) {
            let text = format!("there is a view {name} already, with other labels");
            return Err(ErrorCode::AlreadyExists.error(text));
        }
        mounted.remove(&name);
        self.take_down(&name)?;
        self.add(mounted, name, &record, snapshot)
    }

    pub(super) fn remove(&self, name: &Name) -> Result<()> {
        let mut mounted = lock(&self.mounted);
        self.records.remove(name)?;
        if mounted.remove(name).is_some() {
            tracing::info!("view {name}: removed");
        }
        self.take_down(name)
    }

    fn add(
        &self,
        mounted: &mut BTreeMap<Name, View>,
        name: Name,
        record: &Record,
        snapshot: Snapshot,
    ) -> Result<View> {
        self.records.save(&name, record)?;
        let view = self.bring_up(&name, record, snapshot, None).inspect_err(|_| {
            let _ = self.records.remove(&name).and_then(|()| self.take_down(&name));
        })?;
        tracing::info!("view {name}: mounted on {}", view.path.display());
        mounted.insert(name, view.clone());
        Ok(view)
    }

    fn dir(&self, kind: &str, name: &Name) -> PathBuf {
        self.config.run_dir.join(kind).join(name.as_str())
    }

    fn bring_up(
        &self,
        name: &Name,
        record: &Record,
        snapshot: Snapshot,
        inherited: Option<&mut Inherited>,
    ) -> Result<View> {
        let path = self.dir("views", name);
        let mut edits = edits::of_view(&path, record.live);
        if record.nodes && record.live {
            edits.nodes = edits::real_nodes(&snapshot);
        }
        let tree = Arc::new(Tree::for_container(snapshot, record.live));
        let filesystems = || {
            let live = record.live.then(|| LiveSysfs::open("/sys".as_ref())).transpose()?;
            anyhow::Ok(Filesystem::all(&tree, live, Some(&self.readers)))
        };

        let is_resumed = match inherited {
            Some(inherited) => connections::resume(name, filesystems()?, inherited),
            None => false,
        };
        if !(is_resumed && is_mount_point(&path)) {
            self.take_down(name)?;
            records::make_private(&path)?;
            let label = launch::selinux::mount_option();
            let (mounts, server) = Server::connect(filesystems()?, record.live, label.as_deref())?;
            let devices = server.devices()?;
            server.start()?;
            assemble::attach(&mounts, &path)?;
            for (filesystem, device) in devices {
                connections::keep(name, filesystem, &device)?;
            }
        }
        if record.nodes && !record.live {
            edits::add_empty_nodes(&mut edits, &tree, &self.dir("nodes", name))?;
        }
        let Record { created, labels, .. } = record;
        Ok(View { name: name.clone(), path, labels: labels.clone(), created: *created, edits })
    }

    /// A container that has the view keeps it, for as long as this process lives.
    fn take_down(&self, name: &Name) -> Result<()> {
        connections::forget(name);
        let dir = self.dir("views", name);
        while unmount(&dir, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
        records::remove(&self.dir("nodes", name))?;
        ensure!(!is_mount_point(&dir), "cannot unmount {}", dir.display());
        // A runtime makes a bind's source if that is missing, so it need not be empty.
        records::remove(&dir)
    }
}

#[test]
fn each_version_of_a_record_opens() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/view-v1.json");
    let record: Record = records::read(sample.as_ref()).unwrap();
    assert_eq!((record.live, record.nodes, &*record.labels["pod"]), (false, true, "trainer"));
    let snapshot = Snapshot::from_yaml(&record.snapshot).unwrap();
    assert!(Tree::for_container(snapshot, false).entries("bus/pci/devices").count() > 0);
}
