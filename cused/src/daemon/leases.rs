//! The supervisor's leases: making, opening and removing them.
//!
//! A lease exists once its record does. Whatever else a crash leaves is swept away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use capabilities::{Capabilities, Capability};
use launch::mounts::is_mount_point;
use serde::de::DeserializeOwned;
use service::config::Config;
use service::control::cused::{LeaseOptions, LeaseReply, NewLease};
use service::control::sysfsd::{self, View};
use service::control::{self, ErrorCode, Labels};
use service::records::{self, Records};
use service::{Name, lock};
use topology::Selection;

use super::from_manifest::follow_manifest;
use super::health::Findings;
use super::process::Process;
use super::profile_file::ProfileFile;
use super::record::Record;
use super::workers::{self, Starting};
use super::{cdi, cgroups, edits};
use crate::families::TableOptions;
use crate::lease::Access;
use crate::seccomp::{Mask, Traps};
use crate::transport::cuse::Numbering;
use crate::worker::Order;

const MAX_DEVICES: usize = 1024;

/// The state that is locked throughout each change, which may wait long for a driver.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) children: Vec<Child>,
}

pub(super) struct Leases<'a> {
    pub(super) config: &'a Config,
    /// This program, for the CDI hook. Its path is looked up early, as an upgrade changes the answer.
    pub(super) program: PathBuf,
    pub(super) records: Records,
    /// Held only briefly, and after `changes`.
    pub(super) table: Mutex<BTreeMap<Name, Record>>,
    pub(super) changes: Mutex<Changes>,
    /// Held only briefly, and last.
    pub(super) findings: Mutex<Findings>,
    /// Held after `changes` and before `table`.
    profile: Mutex<ProfileFile<'a>>,
}

fn no_lease(name: &Name) -> anyhow::Error {
    ErrorCode::NotFound.error(format!("there is no lease {name}"))
}

/// Where sysfsd mounts each lease's view.
pub(crate) fn views(config: &Config) -> PathBuf {
    config.run_dir.join("views")
}

/// The labels that tell this daemon's views from others.
pub(super) fn view_labels() -> Labels {
    Labels::from([("owner".to_owned(), "cused".to_owned())])
}

impl<'a> Leases<'a> {
    pub(super) fn recover(config: &'a Config, profile: ProfileFile<'a>) -> Result<Self> {
        let records = Records::open(config.state_dir.join("leases"))?;
        records::make_private(&workers::sockets(config))?;
        edits::install_preload(config)?;
        let table = Mutex::new(records.load().into_iter().collect());
        let leases = Self {
            config,
            program: std::env::current_exe()?,
            records,
            table,
            changes: Mutex::default(),
            findings: Mutex::default(),
            profile: Mutex::new(profile),
        };
        lock(&leases.profile).write(|| leases.trapped())?;
        Ok(leases)
    }

    /// Brings the seccomp profile up to date with the tables.
    pub(super) fn refresh_profile(&self) {
        lock(&self.profile).refresh(|| self.trapped());
    }

    /// What the profile traps now.
    pub(super) fn traps(&self) -> Traps {
        lock(&self.profile).traps.clone()
    }

    fn trapped(&self) -> BTreeSet<Mask> {
        lock(&self.table).values().flat_map(|record| &record.trapped).copied().collect()
    }

    pub(super) fn list(&self) -> Vec<LeaseReply> {
        let all = lock(&self.table).clone();
        let findings = lock(&self.findings).clone();
        all.iter().map(|(name, record)| findings.describe(self.config, name, record)).collect()
    }

    pub(super) fn show(&self, name: &Name) -> Result<LeaseReply> {
        let (record, findings) = (self.get(name)?, lock(&self.findings).clone());
        Ok(findings.describe(self.config, name, &record))
    }

    pub(super) fn get(&self, name: &Name) -> Result<Record> {
        lock(&self.table).get(name).cloned().ok_or_else(|| no_lease(name))
    }

    pub(super) fn put(&self, name: &Name, record: Record) -> Result<()> {
        let mut table = lock(&self.table);
        self.records.save(name, &record)?;
        table.insert(name.clone(), record);
        Ok(())
    }

    pub(super) fn ask_sysfsd<T: DeserializeOwned>(
        &self,
        request: &sysfsd::ViewRequest,
    ) -> Result<T> {
        control::call(&self.config.run_dir.join(sysfsd::SOCKET), request).context("sysfsd")
    }

    pub(super) fn create(&self, mut new: NewLease, options: &LeaseOptions) -> Result<LeaseReply> {
        spell_out_all(&mut new)?;
        let least = usize::from(options.manifest.is_none());
        ensure!(
            (least..=MAX_DEVICES).contains(&(new.gpus.len() + new.nics.len())),
            ErrorCode::BadRequest.error(format!("a lease has 1 to {MAX_DEVICES} GPUs and NICs"))
        );
        let no_process = |pid| ErrorCode::NotFound.error(format!("there is no process {pid}"));
        let find = |pid| Process::find(pid).ok_or_else(|| no_process(pid));
        let mut record = Record {
            created: records::now(),
            labels: new.labels,
            owner: new.owner_pid.map(find).transpose()?,
            gpus: new.gpus,
            imex_channel: options.imex_channel,
            nics: new.nics,
            withhold_rdma_cm: options.withhold_rdma_cm,
            isolation: options.isolation.unwrap_or(self.config.cused.isolation),
            capabilities: new.capabilities,
            ..Record::default()
        };
        // A GPU keeps its device instance only while the plan has it open.
        let follow = |text| follow_manifest(self.config, &mut record, text, &options.map);
        let _plan = options.manifest.as_deref().map(follow).transpose()?;
        let name = new.name.map_or_else(Name::random, Ok)?;
        let changes = &mut lock(&self.changes);
        ensure!(
            !self.records.has(&name),
            ErrorCode::AlreadyExists.error(format!("there is a lease {name} already"))
        );
        if let Err(error) = self.open(changes, &name, record) {
            lock(&self.table).remove(&name);
            let _ = self.records.remove(&name).and_then(|()| self.clear(&name));
            return Err(error);
        }
        let reply = self.show(&name)?;
        let lease = &reply.lease;
        let devices = [&lease.gpus[..], &lease.nics].concat().join(", ");
        tracing::info!("lease {name}: created, with {devices} and {}", lease.capabilities);
        Ok(reply)
    }

    /// Gives a lease a worker of its own, nodes, and all that names them.
    pub(super) fn open(&self, changes: &mut Changes, name: &Name, record: Record) -> Result<()> {
        let (mut worker, has_old_nodes) = self.start_numbered(changes, name, &record)?;
        // A runtime may be binding the view and the nodes at this moment.
        let edits = if has_old_nodes && !record.is_joined && self.has_files(name, &record) {
            record.edits.clone()
        } else {
            let view = self.serve_view(name, &mut worker)?;
            edits::make(self.config, name, &worker.report.container, view.edits)?
        };
        let (report, spec) = (&worker.report, &worker.report.container);
        let own = spec.nodes.iter().filter(|node| node.access == Access::Cuse);
        let mut record = Record {
            gpus: spec.gpus.iter().map(|gpu| gpu.bus_id.clone()).collect(),
            mig_instances: spec.mig_instances.clone(),
            nics: report.nics.iter().map(|nic| nic.name().to_owned()).collect(),
            nic_identities: report.nics.clone(),
            granted: report.granted.clone(),
            manifest: Some(report.manifest.clone()),
            worker: Some(worker.process.clone()),
            helpers: worker.helpers(),
            joined_to: None,
            is_joined: false,
            nodes: own.map(|node| (node.path.clone(), node.number)).collect(),
            trapped: Mask::of_ioctls(&spec.trapped),
            edits,
            ..record
        };
        record.containers.retain(|container| container.1.is_alive());
        record.stranded = record.containers.iter().map(|container| container.1.clone()).collect();
        let described = edits::with_driver_files(self.config, vec![record.describe(name)]);
        let warnings = described.iter().flat_map(|lease| &lease.warnings);
        warnings.for_each(|warning| tracing::warn!("lease {name}: {warning}"));
        cdi::write(self.config, &self.program, name, &record.edits)?;
        self.put(name, record)?;
        worker.go()
    }

    fn has_files(&self, name: &Name, record: &Record) -> bool {
        is_mount_point(&self.view_dir(name))
            && record.edits.nodes.iter().all(|node| node.host_path.exists())
    }

    pub(super) fn view_dir(&self, name: &Name) -> PathBuf {
        views(self.config).join(name.as_str())
    }

    /// An engine restarts a container with the numbers that it has, so a lease keeps its own where
    /// it can. Also says whether it has.
    fn start_numbered(
        &self,
        changes: &mut Changes,
        name: &Name,
        record: &Record,
    ) -> Result<(Starting, bool)> {
        if record.worker.as_ref().is_some_and(Process::is_of_this_boot) {
            match self.start(changes, name, record, Numbering::Kept(record.nodes.clone())) {
                Ok(worker) => return Ok((worker, true)),
                Err(error) => tracing::debug!("lease {name}: cannot keep its nodes: {error:#}"),
            }
        }
        let taken: Vec<u32> =
            lock(&self.table).values().flat_map(|it| &it.nodes).map(|node| node.1.minor).collect();
        // With nvidiactl and nvidia-uvm.
        let count = u32::try_from(record.gpus.len() + record.nics.len() + 2)?;
        let first = workers::take_minors(self.config, count, |minor| taken.contains(&minor))?;
        Ok((self.start(changes, name, record, Numbering::From(first))?, false))
    }

    /// A worker for what `record` holds.
    pub(super) fn start(
        &self,
        changes: &mut Changes,
        name: &Name,
        record: &Record,
        numbering: Numbering,
    ) -> Result<Starting> {
        self.check_capabilities(record)?;
        let order = Order {
            name: name.clone(),
            gpus: record.gpu_selectors(),
            imex_channel: record.imex_channel,
            nics: record.nic_selectors(),
            capabilities: record.capabilities.clone(),
            isolation: record.isolation,
            allow_unsealed: self.config.cused.allow_unsealed,
            withhold_rdma_cm: record.withhold_rdma_cm || self.config.cused.withhold_rdma_cm,
            tables: TableOptions::of(self.config),
            numbering,
            names: record.manifest.clone().filter(|_| record.has_saved_names),
        };
        let worker = Starting::new(self.config, &order, &mut changes.children)?;
        // The worker may have read a table that the last sweep did not see.
        self.refresh_profile();
        Ok(worker)
    }

    /// Has sysfsd mount what the worker has captured.
    pub(super) fn serve_view(&self, name: &Name, worker: &mut Starting) -> Result<View> {
        let snapshot = std::mem::take(&mut worker.report.snapshot);
        let request =
            sysfsd::ViewRequest::Serve { name: name.clone(), snapshot, labels: view_labels() };
        let view = self.ask_sysfsd(&request)?;
        lock(&self.findings).sysfsd = None;
        Ok(view)
    }

    fn check_capabilities(&self, record: &Record) -> Result<()> {
        ensure!(
            record.isolation.is_strict() || self.config.cused.allow_direct,
            ErrorCode::PermissionDenied.error("direct isolation is the operator's to allow; set cused.allow_direct in the configuration")
        );
        let named: Capabilities =
            record.capabilities.parse().map_err(|cause| ErrorCode::BadRequest.error(cause))?;
        let mut allowed = self.config.cused.privileged;
        if !record.gpus.is_empty() && !record.nics.is_empty() {
            allowed = allowed.with(Capability::Rdma);
        }
        match named.iter().find(|&one| one.is_privileged() && !allowed.has(one)) {
            Some(one) => {
                let cure = "add it to cused.privileged in the configuration";
                Err(ErrorCode::PermissionDenied.error(format!("{one} is privileged; {cure}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn remove(&self, _: &mut Changes, name: &Name, force: bool) -> Result<()> {
        let mut table = lock(&self.table);
        ensure!(table.contains_key(name) || self.records.has(name), no_lease(name));
        let running = table.get(name).map(Record::running).unwrap_or_default();
        ensure!(
            force || running.is_empty(),
            ErrorCode::InUse.error(format!(
                "the container {} runs on the lease {name}; stop it, or use --force",
                running.join(", ")
            ))
        );
        let worker = table.remove(name).and_then(|record| record.worker);
        drop(table);
        let killed = worker.as_ref().map_or(Ok(()), Process::kill);
        self.records.remove(name)?;
        tracing::info!("lease {name}: removed");
        killed.and(self.clear(name))
    }

    /// Removes all of a lease that has no record. A view that stays is swept later.
    pub(super) fn clear(&self, name: &Name) -> Result<()> {
        cdi::remove(self.config, name)?;
        cgroups::remove(name);
        edits::remove_nodes(name)?;
        records::remove(&workers::socket(self.config, name))?;
        let _ = self.remove_views(|view| view == name);
        Ok(())
    }

    pub(super) fn remove_views(&self, unwanted: impl Fn(&Name) -> bool) -> Result<()> {
        let views: Vec<View> = self.ask_sysfsd(&sysfsd::ViewRequest::List {})?;
        let own = views.into_iter().filter(|view| view.labels == view_labels());
        own.filter(|view| unwanted(&view.name)).try_for_each(|View { name, .. }| {
            self.ask_sysfsd(&sysfsd::ViewRequest::Remove { name })
        })
    }
}

/// Puts the devices' names in the place of `all`, as a lease's minors are taken by their number.
fn spell_out_all(new: &mut NewLease) -> Result<()> {
    let take_all = |names: &mut Vec<String>| {
        names.extract_if(.., |name| name == Selection::ALL).collect::<Vec<_>>()
    };
    let (gpus, nics) = (take_all(&mut new.gpus), take_all(&mut new.nics));
    if gpus.is_empty() && nics.is_empty() {
        return Ok(());
    }
    // The named NICs count too, so that `--gpu all` is no error beside them on a node without GPUs.
    let selection = Selection::default().gpus(gpus).nics(nics).nics(new.nics.drain(..));
    let snapshot = topology::capture(Path::new("/sys"), &selection)?.snapshot;
    new.gpus.extend(snapshot.gpus().iter().map(|gpu| gpu.bus_id.to_string()));
    new.nics.extend(snapshot.ibdevs().map(str::to_owned));
    Ok(())
}
