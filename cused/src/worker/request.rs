//! An ioctl by either transport, and the real files behind the descriptors that it names.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::thread;

use capabilities::Ioctl;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rustix::fs::{AtFlags, Statx, StatxFlags, statx};

use super::caller::{Caller, errno};
use super::files::{Found, RealFiles};
use super::listener::{Listener, Notification, Tag};
use super::over_cuse::WHICH_OPEN;
use crate::cuse::Handle;
use crate::lease::{Device, Driver};

#[derive(Clone, Copy)]
pub(super) enum Transport<'a> {
    /// With the open that it is made on.
    Cuse(Handle),
    Seccomp(&'a Listener, &'a Notification),
}

pub(super) struct Request<'a> {
    pub(super) transport: Transport<'a>,
    pub(super) files: &'a RealFiles<'a>,
    pub(super) device: &'a Device,
    pub(super) caller: Caller,
    pub(super) ioctl: Ioctl,
}

impl Request<'_> {
    fn notification(&self) -> Option<&Notification> {
        match self.transport {
            Transport::Cuse(_) => None,
            Transport::Seccomp(_, call) => Some(call),
        }
    }

    pub(super) fn is_trapped(&self) -> bool {
        self.notification().is_some()
    }

    /// The descriptor that it is made on. CUSE does not say.
    pub(super) fn fd(&self) -> Option<RawFd> {
        self.notification().map(|call| call.fd)
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        self.notification()?.tag
    }

    /// Succeeds if the caller's id has meant it and no other up to now. A caller of CUSE cannot
    /// even die until it is answered.
    pub(super) fn still_waits(&self) -> Result<(), Errno> {
        match self.transport {
            Transport::Seccomp(listener, call) if !listener.is_pending(call) => Err(Errno::ESRCH),
            _ => Ok(()),
        }
    }

    /// The real file that it is made on, which a trapped caller then has too.
    pub(super) fn real_file(&self) -> Result<Arc<OwnedFd>, Errno> {
        match self.transport {
            Transport::Cuse(handle) => self.files.get(handle, self.device).ok_or(Errno::EBADF),
            Transport::Seccomp(_, call) => self.resolve(call.fd, self.device),
        }
    }

    /// Only sees to it that the caller has the real file.
    pub(super) fn promote_own(&self) -> Result<(), Errno> {
        let fd = self.fd().ok_or(Errno::EOPNOTSUPP)?;
        if self.is_promoted(fd)? { Ok(()) } else { self.resolve(fd, self.device).map(drop) }
    }

    fn is_promoted(&self, fd: RawFd) -> Result<bool, Errno> {
        Ok(self.files.identify(&self.caller.stat(fd)?).is_some_and(|found| found.is_promoted))
    }

    /// The real file behind another of the caller's descriptors, if that is one of the lease's GPU devices.
    pub(super) fn named_file(&self, fd: RawFd) -> Option<Arc<OwnedFd>> {
        let Found { device, .. } = self.files.identify(&self.caller.stat(fd).ok()?)?;
        self.resolve(fd, Some(device).filter(|device| device.driver != Driver::Verbs)?).ok()
    }

    /// A file of the caller's that is none of the lease's devices.
    pub(super) fn foreign_file(&self, fd: RawFd) -> Option<Arc<OwnedFd>> {
        let is_foreign = self.files.identify(&self.caller.stat(fd).ok()?).is_none();
        is_foreign.then(|| self.caller.duplicate(fd).ok().map(Arc::new))?
    }

    /// Any process's descriptor, if it is a real file of the lease's and of that driver.
    pub(super) fn promoted_file(
        &self,
        holder: Caller,
        fd: RawFd,
        driver: Driver,
    ) -> Option<Arc<OwnedFd>> {
        let found = self.files.identify(&holder.stat(fd).ok()?)?;
        let is_wanted = found.is_promoted && found.device.driver == driver;
        is_wanted.then(|| self.duplicate_real(holder, fd, found.device).ok())?
    }

    /// The real files behind the lease's CUSE fds of that driver.
    pub(super) fn unpromoted_files(&self, driver: Driver) -> Vec<Arc<OwnedFd>> {
        self.files.all_of(driver)
    }

    /// Adds a file to the caller's descriptors.
    pub(super) fn give_file(&self, file: BorrowedFd<'_>) -> Result<RawFd, Errno> {
        match self.transport {
            Transport::Cuse(_) => Err(Errno::EOPNOTSUPP),
            Transport::Seccomp(listener, call) => listener.add_fd(call, file, None, true),
        }
    }

    fn resolve(&self, fd: RawFd, device: &Device) -> Result<Arc<OwnedFd>, Errno> {
        if self.is_promoted(fd)? {
            return self.duplicate_real(self.caller, fd, device);
        }
        // Another of the caller's threads may be promoting the same descriptor.
        self.promote(fd, device).or_else(|errno| {
            if self.is_promoted(fd)? {
                self.duplicate_real(self.caller, fd, device)
            } else {
                Err(errno)
            }
        })
    }

    /// Only the duplicate counts, as its holder can change a descriptor at any time.
    fn duplicate_real(
        &self,
        holder: Caller,
        fd: RawFd,
        device: &Device,
    ) -> Result<Arc<OwnedFd>, Errno> {
        let file = holder.duplicate(fd)?;
        self.expect(&stat(&file)?, device, true)?;
        Ok(Arc::new(file))
    }

    fn expect(&self, file: &Statx, device: &Device, is_promoted: bool) -> Result<(), Errno> {
        let found = self.files.identify(file).filter(|found| found.is_promoted == is_promoted);
        found.filter(|found| found.device.node == device.node).map(drop).ok_or(Errno::EBADF)
    }

    /// Finds the real file behind a CUSE fd, and puts it in that one's place if the call is
    /// trapped. Its duplicates follow at their own first ioctl.
    fn promote(&self, fd: RawFd, device: &Device) -> Result<Arc<OwnedFd>, Errno> {
        let flags = self.caller.flags(fd)?;
        let handle = self.which_open(fd, device)?;
        self.still_waits()?;
        let real = self.files.get(handle, device).ok_or(Errno::EBADF)?;
        if let Transport::Seccomp(listener, call) = self.transport {
            fcntl(&real, FcntlArg::F_SETFL(flags))?;
            listener.add_fd(call, real.as_fd(), Some(fd), flags.contains(OFlag::O_CLOEXEC))?;
        }
        Ok(real)
    }

    /// Asks our own node which of its opens the caller's fd is.
    ///
    /// The asking thread gets a descriptor table of its own. In the shared one it would keep
    /// `/dev/cuse` open while it waits, and so a worker killed at that moment could never exit.
    #[allow(unsafe_code)]
    fn which_open(&self, fd: RawFd, device: &Device) -> Result<Handle, Errno> {
        let ask = || {
            // SAFETY: this closes only the thread's new copies, and the thread uses none of them.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
            })?;
            let file = self.caller.duplicate(fd)?;
            // Another thread of the caller may have put something else there by now.
            self.expect(&stat(&file)?, device, false)?;
            // SAFETY: the file is our own node, and this request has no argument.
            let handle =
                Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), WHICH_OPEN.into(), 0) })?;
            Ok(Handle(handle.cast_unsigned().into()))
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, ask)
                .or(Err(Errno::EAGAIN))?
                .join()
                .unwrap_or(Err(Errno::EIO))
        })
    }
}

fn stat(file: &OwnedFd) -> Result<Statx, Errno> {
    statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).map_err(errno)
}
