//! Tying containers to their leases, by the nodes that their runtime has granted them.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use service::control::cused::{JoinReply, Joined};
use service::{Name, control, lock, wire};

use super::bundle::{Bundle, State};
use super::leases::{Changes, Leases};
use super::process::Process;
use super::record::Record;
use super::{repair, workers};
use crate::families;
use crate::seccomp::Mask;
use crate::transport::cuse::Numbering;
use crate::worker::{LACKS_PROFILE, WorkerRequest};

/// What a runtime sends with each listener: one for a container, and one for each exec in it.
#[derive(Deserialize)]
struct Handover {
    pid: i32,
    fds: Vec<String>,
    state: State,
}

type Granted = Vec<(Name, Record)>;

pub(super) fn granted(leases: &Leases<'_>, bundle: &Bundle) -> Granted {
    let table = lock(&leases.table);
    let granted = table.iter().filter(|it| it.1.nodes.iter().any(|it| bundle.has(&it.0, it.1)));
    granted.map(|(name, record)| (name.clone(), record.clone())).collect()
}

fn list_names(granted: &Granted) -> String {
    Vec::from_iter(granted.iter().map(|lease| lease.0.as_str())).join(" and ")
}

/// The lease whose worker serves just these leases, if there is one.
fn leader<'a>(leases: &Leases<'_>, granted: &'a Granted) -> Result<Option<&'a (Name, Record)>> {
    for (name, record) in granted {
        ensure!(record.is_open(), "the lease {name} is closed, as its worker has died");
        let table = lock(&leases.table);
        let mut sharers = table.iter().filter(|other| other.1.worker == record.worker);
        if let Some((other, _)) = sharers.find(|other| granted.iter().all(|it| it.0 != *other.0)) {
            bail!(
                "the leases {name} and {other} are joined; give a container both, or make a new one"
            );
        }
    }
    let is_one = granted.windows(2).all(|pair| pair[0].1.worker == pair[1].1.worker);
    Ok(granted.iter().find(|lease| is_one && lease.1.joined_to.is_none()))
}

/// Passes a listener to its worker. A listener of no lease is closed, which fails all of its trapped calls.
pub(super) fn take_listener(leases: &Leases<'_>, runtime: &UnixStream) -> Result<()> {
    let Some((handover, fds)) = wire::receive::<Handover>(runtime)? else { return Ok(()) };
    let Handover { pid, fds: names, state } = handover;
    let listener = fds.iter().zip(&names).find(|fd| fd.1 == "seccompFd");
    listen(leases, &state, pid, listener.map(|fd| fd.0))
}

/// `pid` is that of the process whose listener it is.
pub(super) fn listen(
    leases: &Leases<'_>,
    state: &State,
    pid: i32,
    listener: Option<&OwnedFd>,
) -> Result<()> {
    let tie = || {
        let listener = listener.context("no listener came")?;
        let no_lease = || tracing::debug!("container {} has no lease", state.id);
        let Some(dir) = bundle_dir(leases, state)? else {
            no_lease();
            return Ok(());
        };
        let bundle = Bundle::read(&dir)?;
        let granted = granted(leases, &bundle);
        if granted.is_empty() {
            no_lease();
            return Ok(());
        }
        let (leader, record) = leader(leases, &granted)?.with_context(|| {
            format!(
                "it has the leases {}, which only CDI can join; ask for one that holds all its devices",
                list_names(&granted)
            )
        })?;
        let checked =
            bundle.profile().context("it is missing").and_then(|it| it.check(&record.trapped));
        checked
            .context("its seccomp profile is not gpugate's, or is older than the driver's table")?;
        if let Some(first) = Process::find(state.pid).or_else(|| Process::find(pid)) {
            for (name, _) in &granted {
                note_container(leases, name, &state.id, &first, Some(&dir))?;
            }
        }
        let socket = workers::socket(leases.config, leader);
        control::call_with(
            &socket,
            &WorkerRequest::Listen(bundle.filter_facts()),
            &[listener.as_fd()],
        )
    };
    tie().with_context(|| format!("container {} is denied its devices", state.id))
}

/// For an exec, crun gives only the container's id: the bundle is `.`, and the pids are 0. Its
/// bundle is then known only if it has a lease.
fn bundle_dir(leases: &Leases<'_>, state: &State) -> Result<Option<PathBuf>> {
    if state.bundle.is_absolute() {
        return Ok(Some(state.bundle.clone()));
    }
    let (table, id) = (lock(&leases.table), &state.id);
    let is_its = |(other, first): &(String, Process)| other == id && first.is_alive();
    let records = table.values().filter(|record| record.containers.iter().any(is_its));
    let mut bundles = BTreeSet::from_iter(records.map(|record| record.bundles.get(id)));
    ensure!(bundles.len() <= 1, "two containers have that id, so its exec is of neither");
    let bundle = bundles.pop_first();
    bundle.map(|it| it.cloned().context("it began under an earlier cused; restart it")).transpose()
}

/// Counts a container as the lease's. Gives false if it was counted already.
pub(super) fn note_container(
    leases: &Leases<'_>,
    name: &Name,
    id: &str,
    first: &Process,
    bundle: Option<&Path>,
) -> Result<bool> {
    let mut table = lock(&leases.table);
    let record = table.get_mut(name).with_context(|| format!("the lease {name} is gone"))?;
    record.containers.retain(|container| container.1.is_alive());
    record.bundles.retain(|id, _| record.containers.iter().any(|container| container.0 == *id));
    if record.containers.iter().any(|container| container.0 == id) {
        return Ok(false);
    }
    record.containers.push((id.to_owned(), first.clone()));
    record.bundles.extend(bundle.map(|bundle| (id.to_owned(), bundle.to_owned())));
    tracing::info!("lease {name}: container {id} has started");
    // A full disk must not cost a job its devices.
    if let Err(error) = leases.records.save(name, record) {
        tracing::error!("{error:#}");
    }
    Ok(true)
}

/// Answers the hook. A container without the profile sends no listener, so it is counted here.
pub(super) fn start(leases: &Leases<'_>, state: &State) -> Result<JoinReply> {
    let bundle = Bundle::read(&state.bundle)?;
    repair::before_start(leases, &granted(leases, &bundle))?;
    let has_profile = bundle.profile().is_some_and(|profile| profile.notifies_cused(leases.config));
    ensure!(has_profile || !leases.config.cused.require_profile, "it {LACKS_PROFILE}");
    let reply = join(leases, &bundle)?;
    let first = Process::find(state.pid).context("its first process has ended")?;
    let mut is_new = false;
    for (name, _) in granted(leases, &bundle) {
        is_new |= note_container(leases, &name, &state.id, &first, Some(&state.bundle))?;
    }
    if is_new && !has_profile {
        tracing::warn!("container {} {LACKS_PROFILE}", state.id);
    }
    Ok(reply)
}

/// A container has one listener and one `/sys`, so its leases must share a worker and a view.
pub(super) fn join(leases: &Leases<'_>, bundle: &Bundle) -> Result<JoinReply> {
    let mut found = granted(leases, bundle);
    ensure!(
        !found.is_empty(),
        "the container's lease is gone, or has new nodes; create the container again"
    );
    if leader(leases, &found)?.is_none() {
        let changes = &mut lock(&leases.changes);
        found = granted(leases, bundle);
        if leader(leases, &found)?.is_none() {
            let joined = share_worker(leases, changes, &found);
            joined.with_context(|| format!("cannot join the leases {}", list_names(&found)))?;
            found = granted(leases, bundle);
        }
    }
    let (_, leader) = leader(leases, &found)?.context("the container's leases have changed")?;
    let view = leader.edits.mounts.iter().filter(|mount| mount.path.starts_with("/sys"));
    let mut reply = JoinReply::from(Joined {
        view: view.filter(|_| found.len() > 1).cloned().collect(),
        gpus: found.iter().flat_map(|lease| lease.1.gpus.clone()).collect(),
    });
    reply.mig_instances = found.iter().flat_map(|lease| lease.1.mig_instances.clone()).collect();
    reply.nodes = found.iter().flat_map(|lease| lease.1.edits.nodes.clone()).collect();
    reply.saved_minors = leader.saved_minors();
    let granted = leader.granted.parse().unwrap_or_default();
    families::ALL.iter().for_each(|family| family.list_files(leases.config, granted, &mut reply));
    Ok(reply)
}

/// The new worker takes over the old nodes' numbers, which the runtime has allowed already.
fn share_worker(leases: &Leases<'_>, changes: &mut Changes, parts: &Granted) -> Result<()> {
    let (leader, _) = parts.first().context("they are gone")?;
    let mut whole = Record::default();
    for (name, part) in parts {
        ensure!(part.running().len() == part.stranded().len(), "another container runs on {name}");
        if let Some((path, _)) =
            part.nodes.iter().find(|it| whole.nodes.iter().any(|own| own.0 == it.0))
        {
            bail!("each has a /dev/{path}; put all GPUs in one lease, and each NIC in only one");
        }
        whole.absorb(part)?;
    }
    parts.iter().flat_map(|part| &part.1.worker).try_for_each(Process::kill)?;
    let mut worker = leases.start(changes, leader, &whole, Numbering::Kept(whole.nodes.clone()))?;
    leases.serve_view(leader, &mut worker)?;
    for (name, part) in parts {
        let record = Record {
            granted: worker.report.granted.clone(),
            manifest: Some(worker.report.manifest.clone()),
            worker: Some(worker.process.clone()),
            helpers: if name == leader { worker.helpers() } else { Vec::new() },
            is_joined: true,
            joined_to: Some(leader.clone()).filter(|leader| leader != name),
            trapped: Mask::of_ioctls(&worker.report.container.trapped),
            ..part.clone()
        };
        leases.put(name, record)?;
    }
    tracing::info!("leases {}: joined, for a container that has them all", list_names(parts));
    worker.go()
}
