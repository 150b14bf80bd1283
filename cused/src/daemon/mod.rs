//! `cused serve`: the supervisor of a node's leases. No request of a job passes through it.

mod bundle;
mod cdi;
mod cgroups;
mod containers;
mod edits;
mod from_manifest;
mod health;
mod hook;
mod leases;
mod metrics;
mod oci;
mod offers;
mod prepare;
mod process;
mod profile_file;
mod record;
mod remount;
mod repair;
mod restore;
mod sweep;
mod tasks;
mod user_namespace;
mod watch;
mod workers;

use std::os::fd::OwnedFd;
use std::thread;

use anyhow::{Result, ensure};
use rustix::thread::CapabilitySet as Set;
use serde_json::to_value;
use service::config::ServeOptions;
use service::control::ErrorCode;
use service::control::cused::{LeaseRequest, SOCKET};
use service::systemd::{self, Inherited};
use service::{control, lock};

pub(crate) use self::bundle::Bundle;
pub(crate) use self::hook::{cover_proc, hook};
use self::leases::Leases;
pub(crate) use self::leases::views;
use self::offers::Offers;
use self::profile_file::ProfileFile;
pub(crate) use self::profile_file::make_profile;
pub(crate) use self::remount::{COMMAND as REMOUNT_COMMAND, serve as remount};
use crate::seccomp;

/// The daemon's own, and those that workers and device openers keep or need in order to give up
/// the rest.
const CAPABILITIES: [Set; 11] = [
    Set::CHECKPOINT_RESTORE,
    Set::DAC_OVERRIDE,
    Set::DAC_READ_SEARCH,
    Set::KILL,
    Set::MKNOD,
    Set::SETGID,
    Set::SETPCAP,
    Set::SETUID,
    Set::SYS_ADMIN,
    Set::SYS_CHROOT,
    Set::SYS_PTRACE,
];

pub(crate) fn serve(options: &ServeOptions) -> Result<u8> {
    let config = &options.config.load()?;
    if options.check {
        return make_profile(config, config.cused.seccomp_base.as_deref(), &[]).map(|_| 0);
    }
    let profile = ProfileFile::new(config)?;
    ensure!(launch::privileges::is_root(), "cused serve needs root, to make devices");
    let mut inherited = Inherited::start("cused", &config.run_dir)?;
    let requests = inherited.listen(&config.run_dir.join(SOCKET))?;
    let listeners = inherited.listen(&config.run_dir.join(seccomp::SOCKET))?;
    let scrapes = service::metrics::listen(config.cused.metrics);
    service::confine(Set::from_iter(CAPABILITIES))?;
    let leases = &Leases::recover(config, profile)?;
    let mut offers = Offers::default();
    offers.refresh(leases);
    inherited.ready()?;
    tracing::info!("keeping {} lease(s)", lock(&leases.table).len());

    thread::scope(|scope| {
        scope.spawn(|| control::serve(&requests, |request, fds| answer(request, &fds, leases)));
        scope.spawn(|| {
            control::accept(&listeners, |runtime, admitted| {
                if let Err(error) =
                    admitted.and_then(|()| containers::take_listener(leases, runtime))
                {
                    tracing::error!("{error:#}");
                }
            })
        });
        scope.spawn(|| watch::watch(leases));
        scope.spawn(|| sweep::sweep(leases, offers));
        if let Some(listener) = &scrapes {
            scope.spawn(|| service::metrics::serve(listener, || metrics::gather(leases)));
        }
        systemd::keep_watch(|| drop(lock(&leases.table)))
    })
}

fn answer(
    request: LeaseRequest,
    fds: &[OwnedFd],
    leases: &Leases<'_>,
) -> Result<serde_json::Value> {
    let one = |lease| to_value(edits::with_driver_files(leases.config, vec![lease]).pop());
    Ok(match request {
        LeaseRequest::Create(new) => one(leases.create(new, &Default::default())?),
        LeaseRequest::CreateWith { lease, options } => one(leases.create(lease, &options)?),
        LeaseRequest::List {} => to_value(edits::with_driver_files(leases.config, leases.list())),
        LeaseRequest::Show { name } => one(leases.show(&name)?),
        LeaseRequest::Remove { name, force } => {
            to_value(leases.remove(&mut lock(&leases.changes), &name, force)?)
        }
        LeaseRequest::Join { bundle } => {
            to_value(containers::join(leases, &Bundle::read(&bundle)?)?)
        }
        LeaseRequest::Start { bundle, container, pid } => {
            to_value(containers::start(leases, &bundle::State { id: container, pid, bundle })?)
        }
        LeaseRequest::Prepare { bundle, owner_pid } => {
            to_value(prepare::prepare(leases, &bundle, owner_pid)?)
        }
        LeaseRequest::DescribeTask { name, user_namespaces } => {
            to_value(tasks::describe(leases, &name, user_namespaces)?)
        }
        LeaseRequest::StartTask { name, task, pid, uid } => {
            to_value(tasks::start(leases, &name, &task, pid, uid, fds)?)
        }
        LeaseRequest::Save { name } => to_value(restore::manifest(leases, &name)?),
        LeaseRequest::PrepareRestore { bundle, name } => {
            to_value(restore::prepare(leases, &bundle, &name)?)
        }
        LeaseRequest::Listen { bundle, container, pid } => {
            let state = bundle::State { id: container, pid, bundle };
            to_value(containers::listen(leases, &state, pid, fds.first())?)
        }
        LeaseRequest::HookFailed { container, cause } => {
            tracing::error!("container {container} cannot start: {cause}");
            to_value(())
        }
        other => return Err(ErrorCode::BadRequest.error(format!("{other:?} is not served"))),
    }?)
}
