//! A daemon's helper processes. It has threads, so they are its own program started again.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result};

/// Starts `program command`, with a socket as its standard input, and gives the other end. It is
/// the very build that runs now, even after an upgrade, and is out of Ctrl-C's reach.
pub fn spawn_self(program: &str, command: &str) -> Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new("/proc/self/exe")
        .arg0(program)
        .arg(command)
        .env_remove("NOTIFY_SOCKET")
        .stdin(OwnedFd::from(theirs))
        .stdout(std::io::stderr())
        .process_group(0)
        .spawn();
    Ok((child.with_context(|| format!("cannot start `{program} {command}`"))?, ours))
}

/// In a process that [`spawn_self`] has started: the socket to its parent.
pub fn parent() -> Result<UnixStream> {
    Ok(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}
