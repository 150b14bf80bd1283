//! Taking over a FUSE connection that an earlier process has served.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use fuser::{Config, Filesystem, Session, SessionACL};
use nix::fcntl::OFlag;

const INIT: u32 = 26;
/// The layouts that fuser must expect have not changed since this version.
const VERSION: [u32; 2] = [7, 31];
const NOTIFY_RESEND: u32 = 7;

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// fuser insists on an INIT, which the kernel sends only once. So it gets one from a socket, and
/// then the connection in that one's place.
#[allow(unsafe_code)]
pub(crate) fn resume<F: Filesystem>(
    fs: F,
    device: &File,
    config: Config,
) -> io::Result<Session<F>> {
    let (kernel, socket) = UnixDatagram::pair()?;
    // struct fuse_in_header, then struct fuse_init_in
    kernel.send(&bytes(&[56, INIT, 1, 0, 0, 0, 0, 0, 0, 0, VERSION[0], VERSION[1], 0, 0]))?;
    let session = Session::from_fd(fs, socket.into(), SessionACL::All, config)?;
    // SAFETY: the session keeps the number open, and has no thread yet. This handle never closes it.
    let mut slot = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(session.as_fd().as_raw_fd()) });
    nix::unistd::dup3(device, &mut slot, OFlag::O_CLOEXEC)?;
    nix::fcntl::fcntl(device, nix::fcntl::FcntlArg::F_SETFL(OFlag::empty()))?;

    // For the requests that the earlier process had read and not answered.
    match { device }.write(&bytes(&[16, NOTIFY_RESEND, 0, 0])) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            static ONCE: std::sync::Once = std::sync::Once::new();
            ONCE.call_once(|| {
                tracing::warn!(
                    "before Linux 6.9, a read that a restart has cut off waits for good"
                );
            });
        }
        result => _ = result?,
    }
    Ok(session)
}
