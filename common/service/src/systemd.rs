//! Readiness, the watchdog and the fd store. Without systemd, each of them does nothing.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sd_notify::NotifyState;

use crate::records;

/// The descriptors that the daemon's last process left in systemd's fd store, by name.
#[derive(Debug)]
pub struct Inherited(HashMap<String, OwnedFd>);

impl Inherited {
    /// Starts a daemon: refuses if another has the same name and directory, and has a panic end
    /// the process, for systemd to start again. Call it before any file is opened for good.
    #[allow(unsafe_code)]
    pub fn start(daemon: &str, run_dir: &Path) -> Result<Self> {
        let fds = sd_notify::listen_fds_with_names().context("cannot take over from systemd")?;
        // SAFETY: systemd passed these, and nothing else in the process knows of them.
        let fds = fds.map(|(fd, name)| (name, unsafe { OwnedFd::from_raw_fd(fd) })).collect();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!("{panic}");
            std::process::exit(launch::FAILED.into())
        }));

        records::make_private(run_dir)?;
        let path = run_dir.join(format!("{daemon}.lock"));
        let lock =
            File::create(&path).with_context(|| format!("cannot make {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another {daemon} serves in {} already", run_dir.display())
            }
            result => result?,
        }
        std::mem::forget(lock);
        Ok(Self(fds))
    }

    /// Takes the inherited descriptor that has this name.
    pub fn take(&mut self, name: &str) -> Option<OwnedFd> {
        self.0.remove(name)
    }

    /// A socket for root only. In the store it queues its clients while the daemon restarts.
    pub fn listen(&mut self, path: &Path) -> Result<UnixListener> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_there = |old: &UnixListener| {
            path.exists() && old.local_addr().is_ok_and(|at| at.as_pathname() == Some(path))
        };
        if let Some(old) = self.take(&name).map(UnixListener::from).filter(is_there) {
            old.set_nonblocking(false)?;
            return Ok(old);
        }
        let listener = bind(path)?;
        forget(&name);
        keep(&name, listener.as_fd())?;
        Ok(listener)
    }

    /// Drops what has not been taken, and says that the daemon is ready.
    pub fn ready(self) -> Result<()> {
        self.0.keys().for_each(|name| forget(name));
        sd_notify::notify(&[NotifyState::Ready]).context("cannot tell systemd")
    }
}

/// A socket for root only, in place of whatever is at `path`.
pub fn bind(path: &Path) -> Result<UnixListener> {
    records::remove(path)?;
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Has systemd hold a descriptor for the daemon's next process.
pub fn keep(name: &str, fd: BorrowedFd<'_>) -> Result<()> {
    sd_notify::notify_with_fds(&[NotifyState::FdStore, NotifyState::FdName(name)], &[fd])
        .context("cannot add to systemd's fd store")
}

/// Removes a descriptor from systemd's fd store.
pub fn forget(name: &str) {
    // One that stays is dropped at the next start.
    let _ = sd_notify::notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
}

/// Does `chore` every second or so for good. Whenever that returns, it gives back free memory and
/// feeds the watchdog.
pub fn keep_watch(mut chore: impl FnMut()) -> ! {
    let second = Duration::from_secs(1);
    let pause = sd_notify::watchdog_enabled().map_or(second, |limit| second.min(limit / 3));
    loop {
        chore();
        launch::heap::trim();
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        thread::sleep(pause);
    }
}
