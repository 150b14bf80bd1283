//! `sysfsd mount`: the view on a directory.
//!
//! A janitor process unmounts it when this one goes, so that even SIGKILL leaves no stale mount.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use fuser::BackgroundSession;
use launch::mounts;
use launch::process;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{getpid, setsid};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::fs::{Mounts, View};

pub(super) fn mount(view: View, dir: &Path) -> Result<u8> {
    let dir = &dir.canonicalize().with_context(|| format!("cannot mount on {}", dir.display()))?;
    ensure!(dir.is_dir(), "cannot mount on {}: it is not a directory", dir.display());
    let stop: SigSet =
        [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT].into_iter().collect();
    stop.thread_block()?;

    let (ours, theirs) = UnixStream::pair()?;
    let bare = filesystem_at(dir)?;
    let (janitor, mut lifeline, sessions) = if mounts::may_mount() {
        let (mounts, server) = view.connect()?;
        let (janitor, (ours, server)) =
            process::fork((ours, server), || look_after(dir, bare, Some(mounts), theirs))?;
        (janitor, ours, server.start())
    } else {
        let (janitor, ours) = process::fork(ours, || look_after(dir, bare, None, theirs))?;
        (janitor, ours, view.mount_as_user(dir).map(|session| vec![session]))
    };

    let served = sessions.and_then(|sessions| {
        // A janitor that could not mount has said why.
        if lifeline.read(&mut [0])? == 1 {
            tracing::info!("serving on {}; press Ctrl-C to unmount", dir.display());
            stop_when_unmounted(sessions);
            stop.wait()?;
        }
        Ok(())
    });
    drop(lifeline);
    let status = janitor.wait()?;
    served.map(|()| status.min(1))
}

fn stop_when_unmounted(sessions: Vec<BackgroundSession>) {
    thread::spawn(move || {
        for session in sessions {
            if let Err(error) = session.join() {
                tracing::error!("FUSE failed: {error}");
            }
        }
        let _ = kill(getpid(), Signal::SIGTERM);
    });
}

/// Asks no daemon, as ours may be dead.
fn filesystem_at(dir: &Path) -> Result<(u32, u32)> {
    let found = statx(CWD, dir, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok((found.stx_dev_major, found.stx_dev_minor))
}

fn look_after(
    dir: &Path,
    bare: (u32, u32),
    mounts: Option<Mounts>,
    mut lifeline: UnixStream,
) -> Result<u8> {
    // Out of reach of a signal to the process group.
    setsid()?;
    mounts.map(|mounts| mounts.attach_at_once(dir)).transpose()?;
    // Either fails only if the daemon is gone, which is what this waits for.
    let _ = lifeline.write_all(&[0]).and_then(|()| lifeline.read(&mut [0]));

    while filesystem_at(dir).is_ok_and(|found| found != bare) {
        match unmount(dir, UnmountFlags::DETACH) {
            Err(Errno::PERM) => {
                let status = Command::new("fusermount3").arg("-uz").arg(dir).status()?;
                ensure!(
                    status.success(),
                    "cannot unmount {}; run fusermount3 -u on it",
                    dir.display()
                );
            }
            result => result.with_context(|| format!("cannot unmount {}", dir.display()))?,
        }
    }
    Ok(0)
}
