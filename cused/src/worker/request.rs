//! An ioctl by either transport, and the real files behind the descriptors that it names.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use capabilities::Ioctl;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rustix::fs::Statx;

use super::caller::{Caller, stat_at};
use super::files::{Found, RealFiles};
use super::listener::{Listener, Notification, Tag};
use super::over_cuse::WHICH_OPEN;
use super::regulars::{Regular, Space};
use super::threads;
use crate::cuse::Handle;
use crate::lease::{Device, Driver};

#[derive(Clone, Copy)]
pub(super) enum Transport<'a> {
    /// With the open that it is made on.
    Cuse(Handle),
    Seccomp(Trap<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Trap<'a> {
    pub(super) listener: &'a Listener,
    pub(super) call: &'a Notification,
    pub(super) regular: Option<&'a Regular>,
    /// Whether its descriptor was the real file when it arrived.
    pub(super) is_promoted: bool,
    /// A duplicate of that file, if one was at hand.
    pub(super) real: Option<&'a Arc<OwnedFd>>,
}

pub(super) struct Request<'a> {
    pub(super) transport: Transport<'a>,
    pub(super) files: &'a RealFiles<'a>,
    pub(super) device: &'a Device,
    pub(super) caller: Caller,
    pub(super) ioctl: Ioctl,
}

impl Request<'_> {
    fn trap(&self) -> Option<Trap<'_>> {
        match self.transport {
            Transport::Cuse(_) => None,
            Transport::Seccomp(trap) => Some(trap),
        }
    }

    pub(super) fn is_trapped(&self) -> bool {
        self.trap().is_some()
    }

    /// The descriptor that it is made on. CUSE does not say.
    pub(super) fn fd(&self) -> Option<RawFd> {
        self.trap().map(|trap| trap.call.fd)
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        self.trap()?.call.tag
    }

    /// What is known of the caller's address space from earlier requests.
    pub(super) fn space(&self) -> Option<&Space> {
        self.trap()?.regular?.space.as_ref()
    }

    /// That address space, for writing.
    pub(super) fn memory(&self) -> Result<Arc<File>, Errno> {
        let kept = self.space().and_then(|space| space.memory.clone());
        kept.map_or_else(|| self.caller.memory().map(Arc::new), Ok)
    }

    /// Succeeds if the caller's id has meant it and no other up to now. A caller of CUSE cannot
    /// even die until it is answered.
    pub(super) fn still_waits(&self) -> Result<(), Errno> {
        match self.transport {
            Transport::Seccomp(trap) if !trap.listener.is_pending(trap.call) => Err(Errno::ESRCH),
            _ => Ok(()),
        }
    }

    /// The real file that it is made on, which a trapped caller then has too.
    pub(super) fn real_file(&self) -> Result<Arc<OwnedFd>, Errno> {
        match self.transport {
            Transport::Cuse(handle) => self.files.get(handle, self.device).ok_or(Errno::EBADF),
            Transport::Seccomp(Trap { real: Some(real), .. }) => Ok(real.clone()),
            Transport::Seccomp(Trap { call, is_promoted, .. }) => {
                self.resolve(call.fd, &Found { device: self.device, is_promoted })
            }
        }
    }

    /// Only sees to it that the caller has the real file.
    pub(super) fn promote_own(&self) -> Result<(), Errno> {
        let trap = self.trap().ok_or(Errno::EOPNOTSUPP)?;
        if trap.is_promoted { Ok(()) } else { self.real_file().map(drop) }
    }

    fn is_promoted(&self, fd: RawFd) -> Result<bool, Errno> {
        Ok(self.files.identify(&self.caller.stat(fd)?).is_some_and(|found| found.is_promoted))
    }

    /// The real file behind another of the caller's descriptors, if that is one of the lease's GPU devices.
    pub(super) fn named_file(&self, fd: RawFd) -> Option<Arc<OwnedFd>> {
        let found = self.files.identify(&self.caller.stat(fd).ok()?);
        self.resolve(fd, &found.filter(|found| found.device.driver != Driver::Verbs)?).ok()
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
            Transport::Seccomp(trap) => trap.listener.add_fd(trap.call, file, None, true),
        }
    }

    fn resolve(&self, fd: RawFd, found: &Found<'_>) -> Result<Arc<OwnedFd>, Errno> {
        let Found { device, is_promoted } = *found;
        if is_promoted {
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
        let regular = self.trap().and_then(|trap| trap.regular).filter(|_| holder == self.caller);
        let file = regular.map_or_else(|| holder.duplicate(fd), |it| it.duplicate(fd))?;
        self.expect(&stat_at(&file, "")?, device, true)?;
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
        if let Some(Trap { listener, call, .. }) = self.trap() {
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
            self.expect(&stat_at(&file, "")?, device, false)?;
            // SAFETY: the file is our own node, and this request has no argument.
            let handle =
                Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), WHICH_OPEN.into(), 0) })?;
            Ok(Handle(handle.cast_unsigned().into()))
        };
        let mut answer = Err(Errno::EIO);
        threads::scope(|scope| scope.spawn(|| answer = ask()))?;
        answer
    }
}
