//! Taking over a FUSE connection that an earlier process has served.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result};
use fuser::{Config, Filesystem, Session, SessionACL};
use nix::fcntl::OFlag;
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use super::view::{new_connection, open_fuse};

const INIT: u32 = 26;
/// The layouts that fuser must expect have not changed since this version.
const VERSION: [u32; 2] = [7, 31];
const NOTIFY_RESEND: u32 = 7;
const DEV_IOC_CLONE: Opcode = opcode::read::<u32>(229, 0);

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
    Ok(session)
}

/// Has the kernel queue again the requests that were read from `device` and never answered. Gives
/// false before Linux 6.9, which cannot.
pub(crate) fn resend_unanswered(mut device: &File) -> io::Result<bool> {
    match device.write(&bytes(&[16, NOTIFY_RESEND, 0, 0])) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
        result => result.map(|_| true),
    }
}

/// Whether a read that `sysfsd serve` has taken when it ends is answered by the next one, as from
/// Linux 6.9. The probe needs the right to mount.
pub fn kernel_resends_reads() -> Result<bool> {
    let (mut device, _mount) = new_connection(None)?;
    // Recent kernels take no notification until INIT is answered.
    let mut request = [0; 8192];
    let length = device.read(&mut request)?;
    let unique = request[..length].get(8..16).context("FUSE's INIT is cut short")?;
    // struct fuse_out_header, then the start of struct fuse_init_out
    device.write_all(&[&bytes(&[24, 0])[..], unique, &bytes(&VERSION)].concat())?;
    Ok(resend_unanswered(&device)?)
}

/// Another file of the same connection. The kernel ties each request to the file that it was read
/// from, and fails it with ECONNABORTED once that file is closed. The connection ends only with
/// its last file.
#[allow(unsafe_code)]
pub(crate) fn clone_connection(device: &File) -> Result<File> {
    let clone = open_fuse()?;
    let number = device.as_raw_fd().cast_unsigned();
    // SAFETY: whatever its number says, this ioctl only reads a u32.
    unsafe { ioctl(&clone, Setter::<DEV_IOC_CLONE, u32>::new(number)) }
        .context("cannot clone a FUSE connection")?;
    Ok(clone)
}
