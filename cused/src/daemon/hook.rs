//! `cused hook`: a CDI hook, for the mounts that a spec cannot ask of a runtime, and for the
//! driver's files, which depend on the image.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use launch::mounts::Detached;
use launch::procfs::Task;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2};
use service::control::cused::{JoinReply, LeaseRequest};
use service::control::{self, ErrorCode};

use super::bundle::{Bundle, State};
use super::user_namespace::UserNamespace;
use crate::families::{self, Rootfs};
use crate::lease::ListedGpu;

pub(crate) fn hook(socket: &Path, wanted: Option<&str>) -> Result<u8> {
    let state = serde_json::Deserializer::from_reader(std::io::stdin()).into_iter().next();
    let mut state: State = state.context("no state came")?.context("the container's state")?;
    // crun names its own directory, which it has left in order to make nodes for a user namespace.
    // The container's process is still in the bundle.
    if state.bundle == Path::new("/") {
        state.bundle = fs::read_link(format!("/proc/{}/cwd", state.pid)).unwrap_or(state.bundle);
    }
    let prepared = match wanted {
        // The runtime would have put a lease in this hook's place.
        Some(device) => Err(anyhow!(
            "{device} needs gpugate-runtime; run `gpugate-runtime register`, and add `--runtime gpugate`"
        )),
        // At a restore, runc runs its hooks before CRIU has mounted anything. `migration` does this work.
        None if Task(state.pid).text("comm") == "criu\n" => Ok(()),
        None => prepare(socket, &state),
    };
    prepared.map(|()| 0).inspect_err(|error| {
        let failed = LeaseRequest::HookFailed { container: state.id, cause: format!("{error:#}") };
        // If the daemon is gone, standard error still has the cause.
        let _ = control::call::<()>(socket, &failed);
    })
}

fn announce(socket: &Path, state: &State) -> Result<JoinReply> {
    let (bundle, container) = (state.bundle.clone(), state.id.clone());
    match control::call(socket, &LeaseRequest::Start { bundle, container, pid: state.pid }) {
        // During an upgrade, this program is in place before its daemon has restarted.
        Err(error) if ErrorCode::of(&error) == ErrorCode::BadRequest => {
            control::call(socket, &LeaseRequest::Join { bundle: state.bundle.clone() })
        }
        reply => reply,
    }
}

fn prepare(socket: &Path, state: &State) -> Result<()> {
    let reply = announce(socket, state)?;
    let joined = &reply.joined;
    let bundle = Bundle::read(&state.bundle)?;
    let copies = joined.view.iter().map(|mount| Detached::copy_of(&mount.host_path)?.private());
    let copies = copies.collect::<Result<Vec<_>>>()?;
    let users = UserNamespace::of(state.pid, &reply.nodes)?;
    let backing = File::open(bundle.root());
    let backing = backing.with_context(|| format!("cannot open {}", bundle.root().display()))?;
    setns(File::open(format!("/proc/{}/ns/mnt", state.pid))?, CloneFlags::CLONE_NEWNS)
        .context("cannot enter the container")?;
    let root = File::open(bundle.root()).context("cannot open the container's root")?;
    for (copy, mount) in copies.iter().zip(&joined.view) {
        copy.attach_in(&root, &mount.path, ResolveFlags::empty())?;
    }
    cover_proc(&root, &reply).context("cannot hide the other GPUs in the container's /proc")?;

    // Any user of the container must be able to read what is made in its image.
    rustix::process::umask(Mode::from(0o022));
    users.map_or(Ok(()), |users| users.prepare(&root))?;
    let (is_read_only, library_path) = (bundle.is_read_only(), bundle.library_path());
    let rootfs = Rootfs { root, backing, is_read_only, library_path };
    families::ALL.iter().try_for_each(|family| family.install_files(&rootfs, &reply))
}

/// runc refuses a spec's mount in `/proc`.
pub(crate) fn cover_proc(root: &File, reply: &JoinReply) -> Result<()> {
    // Anything but a procfs is the image's own, and lists no GPU.
    let proc = match openat2(root, "proc", OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT) {
        Err(rustix::io::Errno::NOENT) => return Ok(()),
        proc => proc?,
    };
    if fstatfs(&proc)?.f_type != PROC_SUPER_MAGIC {
        return Ok(());
    }
    rustix::process::fchdir(&proc)?;
    let gpus = reply.joined.gpus.iter().map(|bus_id| ListedGpu {
        bus_id: bus_id.clone(),
        seen_minor: reply.saved_minors.get(bus_id).copied(),
    });
    families::cover_proc(".".as_ref(), &Vec::from_iter(gpus), &reply.mig_instances)
}
