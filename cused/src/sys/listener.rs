//! A seccomp filter's listener. See seccomp_unotify(2).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{LazyLock, Mutex};

use capabilities::Ioctl;
use launch::procfs::Task;
use launch::seccomp::{self, AUDIT_ARCH, Action, Rule};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use service::lock;

/// Linux 6.6. The flag runs the worker on the caller's CPU, which saves most of a round trip.
const SYNC_WAKE_UP: u64 = 1;

/// The preload puts this in the upper half of the first argument that `ioctl` does not use.
const TAGGED: u64 = 0x6770_7567;

/// In the same place, with an errno in the lower half: the preload has failed to seal this verb.
const UNSEALED: u64 = 0x6770_7573;

/// What tells a call that the kernel has restarted from a new one.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    /// The three arguments that `ioctl` does not use. The preload makes them differ for each call.
    arguments: [u64; 3],
    /// The notification's. Each listener counts up from a random number.
    id: u64,
}

impl Tag {
    pub(crate) fn repeats(self, other: Self) -> bool {
        self.arguments == other.arguments
    }

    /// The caller's own word, which is good only for the log.
    pub(crate) fn why_unsealed(self) -> Option<Errno> {
        let errno = i32::try_from(self.arguments[0] & 0xfff).ok()?;
        (self.arguments[0] >> 32 == UNSEALED).then(|| Errno::from_raw(errno))
    }

    /// Whether this call came shortly after the other, through the same listener.
    pub(crate) fn follows(self, other: Self) -> bool {
        (1..1 << 20).contains(&self.id.wrapping_sub(other.id))
    }
}

/// An ioctl whose thread waits for an answer.
pub(crate) struct Notification {
    id: u64,
    pub(crate) thread: Task,
    pub(crate) fd: RawFd,
    pub(crate) ioctl: Ioctl,
    pub(crate) tag: Option<Tag>,
}

/// Any other call whose thread waits for an answer.
pub(crate) struct OtherCall {
    id: u64,
    pub(crate) thread: Task,
    pub(crate) number: libc::c_long,
    pub(crate) arguments: [u64; 6],
}

pub(crate) enum Trapped {
    Ioctl(Notification),
    Other(OtherCall),
}

/// How an ioctl ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Fail(Errno),
    /// The ioctl is done, and returns this.
    Return(i32),
    /// The caller's own thread runs the ioctl on the real file. CUSE cannot do that.
    Continue,
}

/// Before Linux 6.11, RECV goes on waiting when the last process has ended, and each `exec` in a
/// container would cost a thread for good. There, receivers take turns to poll first.
static MUST_POLL: LazyLock<bool> = LazyLock::new(|| !launch::kernel::is_at_least("6.11"));

/// Reads the kernel's version, which a confined worker no longer can.
pub(crate) fn prepare() {
    LazyLock::force(&MUST_POLL);
}

/// The mutex is for [`MUST_POLL`].
pub(crate) struct Listener(OwnedFd, Option<Mutex<()>>);

/// An operator's profile may trap more than ours. The arguments of another call, or of a 32-bit
/// ioctl, must not be judged as an ioctl's.
fn is_native_ioctl(call: &libc::seccomp_data) -> bool {
    call.arch == AUDIT_ARCH && libc::c_long::from(call.nr) == libc::SYS_ioctl
}

fn wake_at_once(listener: &OwnedFd) -> bool {
    // SAFETY: the argument is a value.
    unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) == 0
    }
}

/// Fails unless a listener can be made here, and says whether it has SYNC_WAKE_UP.
pub(crate) fn try_listener() -> anyhow::Result<bool> {
    // The filter ends with its thread.
    let on_a_thread = std::thread::spawn(|| {
        rustix::thread::set_no_new_privs(true)?;
        let listener =
            seccomp::install(&[Rule::new(libc::SYS_ptrace, Action::Notify)], Action::Allow)?;
        Ok(listener.as_ref().is_some_and(wake_at_once))
    });
    on_a_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        // An older kernel refuses, and is only slower.
        wake_at_once(&fd);
        Self(fd, MUST_POLL.then(Mutex::default))
    }

    /// # Safety
    /// `T` must be the struct that `request` takes.
    unsafe fn call<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument))
        })
    }

    /// The next call, or `None` once no process has the filter.
    #[allow(clippy::cast_possible_truncation, reason = "ioctl's first two arguments are ints")]
    pub(crate) fn receive(&self) -> nix::Result<Option<Trapped>> {
        let turn = self.1.as_ref().map(lock);
        loop {
            if turn.is_some() && self.has_hung_up(PollFlags::POLLIN, PollTimeout::NONE)? {
                return Ok(None);
            }
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: RECV takes a zeroed `seccomp_notif`.
            match unsafe { self.call(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) } {
                Ok(_) if raw.data.arch != AUDIT_ARCH => {
                    self.send(raw.id, Reply::Fail(Errno::ENOSYS))?;
                }
                Ok(_) if !is_native_ioctl(&raw.data) => {
                    let (thread, number) = (Task(raw.pid.cast_signed()), raw.data.nr.into());
                    let call = OtherCall { id: raw.id, thread, number, arguments: raw.data.args };
                    return Ok(Some(Trapped::Other(call)));
                }
                Ok(_) => {
                    let [fd, number, argument, arguments @ ..] = raw.data.args;
                    let thread = Task(raw.pid.cast_signed());
                    let ioctl = Ioctl { number: number as u32, argument };
                    let is_tagged = matches!(arguments[0] >> 32, TAGGED | UNSEALED);
                    let tag = is_tagged.then_some(Tag { arguments, id: raw.id });
                    let call = Notification { id: raw.id, thread, fd: fd as RawFd, ioctl, tag };
                    return Ok(Some(Trapped::Ioctl(call)));
                }
                Err(Errno::ENOENT)
                    if self.has_hung_up(PollFlags::empty(), PollTimeout::ZERO)? =>
                {
                    return Ok(None);
                }
                // A signal took the call back.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(errno) => return Err(errno),
            }
        }
    }

    fn has_hung_up(&self, or_until: PollFlags, timeout: PollTimeout) -> nix::Result<bool> {
        let mut fds = [PollFd::new(self.0.as_fd(), or_until)];
        while let Err(errno) = poll(&mut fds, timeout) {
            if errno != Errno::EINTR {
                return Err(errno);
            }
        }
        Ok(fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)))
    }

    /// Whether the thread still waits, so that its id has meant it and no other up to now.
    pub(crate) fn is_pending(&self, notification: &Notification) -> bool {
        // SAFETY: ID_VALID takes a u64.
        unsafe { self.call(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notification.id }) }.is_ok()
    }

    /// Gives the caller `file`, in the place of a descriptor or as a new one, and returns its number.
    pub(crate) fn add_fd(
        &self,
        notification: &Notification,
        file: BorrowedFd<'_>,
        replacing: Option<RawFd>,
        close_on_exec: bool,
    ) -> nix::Result<RawFd> {
        let flags = replacing.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        let mut raw = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: flags.try_into().or(Err(Errno::EINVAL))?,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: replacing.unwrap_or(0).cast_unsigned(),
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: ADDFD takes a `seccomp_notif_addfd`.
        unsafe { self.call(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut raw) }
    }

    pub(crate) fn answer(&self, notification: &Notification, reply: Reply) -> nix::Result<()> {
        self.send(notification.id, reply)
    }

    pub(crate) fn answer_other(&self, call: &OtherCall, reply: Reply) -> nix::Result<()> {
        self.send(call.id, reply)
    }

    fn send(&self, id: u64, reply: Reply) -> nix::Result<()> {
        let mut raw = libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 };
        match reply {
            Reply::Fail(errno) => raw.error = -(errno as i32),
            Reply::Return(value) => raw.val = value.into(),
            Reply::Continue => {
                raw.flags =
                    libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().or(Err(Errno::EINVAL))?
            }
        }
        loop {
            // SAFETY: SEND takes a `seccomp_notif_resp`.
            match unsafe { self.call(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut raw) } {
                Err(Errno::EINTR) => {}
                // The caller has stopped waiting.
                Err(Errno::ENOENT) => return Ok(()),
                result => return result.map(drop),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_call_follows_only_an_earlier_one_of_its_listener() {
        let follows =
            |id, other| Tag { arguments: [0; 3], id }.follows(Tag { arguments: [1; 3], id: other });
        assert!(follows(8, 7) && follows(2, u64::MAX));
        assert!(!follows(7, 7) && !follows(7, 8) && !follows(1 << 40, 7));
    }

    /// Makes `call` on a thread whose ioctls and getppids are trapped, and
    /// answers each ioctl with 77, and each other call with ENOSYS.
    fn trapped(turns: Option<Mutex<()>>, call: fn() -> i32) -> i32 {
        let (sender, receiver) = std::sync::mpsc::channel();
        let caller = thread::spawn(move || {
            rustix::thread::set_no_new_privs(true).unwrap();
            let rules =
                [libc::SYS_ioctl, libc::SYS_getppid].map(|it| Rule::new(it, Action::Notify));
            sender.send(seccomp::install(&rules, Action::Allow).unwrap().unwrap()).unwrap();
            call()
        });
        let listener = Listener(receiver.recv().unwrap(), turns);
        let serve = || {
            while let Some(call) = listener.receive().unwrap() {
                let answered = match call {
                    Trapped::Ioctl(call) => listener.answer(&call, Reply::Return(77)),
                    Trapped::Other(call) => {
                        listener.answer_other(&call, Reply::Fail(Errno::ENOSYS))
                    }
                };
                answered.unwrap();
            }
        };
        thread::scope(|scope| [(); 3].map(|()| drop(scope.spawn(serve))));
        caller.join().unwrap()
    }

    #[test]
    fn receiving_ends_with_the_last_process_with_or_without_polling() {
        for turns in [Some(Mutex::default())].into_iter().chain((!*MUST_POLL).then_some(None)) {
            // SAFETY: the descriptor is not open.
            assert_eq!(trapped(turns, || unsafe { libc::ioctl(-1, 0) }), 77);
        }
    }

    #[test]
    fn another_call_is_not_taken_for_an_ioctl() {
        let getppid = || {
            // SAFETY: getppid has no argument.
            let result = Errno::result(unsafe { libc::syscall(libc::SYS_getppid) });
            result.err().map_or(0, |errno| errno as i32)
        };
        assert_eq!(trapped(Some(Mutex::default()), getppid), libc::ENOSYS);
    }

    /// To the 32-bit ABI, the number of x86-64's `ioctl` means `lchown`.
    #[test]
    fn another_architectures_call_is_not_taken_for_an_ioctl() {
        const AUDIT_ARCH_I386: u32 = 0x4000_0003;
        let nr = libc::SYS_ioctl.try_into().unwrap();
        let call = |arch| libc::seccomp_data { nr, arch, instruction_pointer: 0, args: [0; 6] };
        assert!(is_native_ioctl(&call(AUDIT_ARCH)) && !is_native_ioctl(&call(AUDIT_ARCH_I386)));
    }
}
