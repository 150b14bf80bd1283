//! Poll on a CUSE fd, answered by the real file behind it.
//!
//! NVIDIA's driver gives some events only to the first poll that asks. So whatever the watcher sees
//! is kept until the caller asks for it.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use service::lock;

use super::channel::Channel;
use super::wire::{Handle, Waiter};

const EVENTS: PollFlags = PollFlags::POLLIN.union(PollFlags::POLLPRI).union(PollFlags::POLLOUT);

enum Watch<'a> {
    Waiting(Arc<OwnedFd>, &'a Channel, Waiter),
    Seen(PollFlags),
}

pub(crate) struct Polls<'a> {
    watches: Mutex<HashMap<Handle, Watch<'a>>>,
    changed: EventFd,
}

fn events(polled: &PollFd<'_>) -> PollFlags {
    polled.revents().unwrap_or(PollFlags::POLLERR)
}

impl<'a> Polls<'a> {
    pub(crate) fn new() -> Result<Self> {
        let changed = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { watches: Mutex::default(), changed })
    }

    /// The file's events. A waiter is woken through `channel` at the next.
    pub(super) fn ask(
        &self,
        handle: Handle,
        real: Arc<OwnedFd>,
        channel: &'a Channel,
        waiter: Option<Waiter>,
    ) -> Result<PollFlags, Errno> {
        let mut watches = lock(&self.watches);
        let mut polled = [PollFd::new(real.as_fd(), EVENTS)];
        poll(&mut polled, PollTimeout::ZERO)?;
        let mut found = events(&polled[0]);
        if let Some(&Watch::Seen(earlier)) = watches.get(&handle) {
            found |= earlier;
            watches.remove(&handle);
        }
        if let Some(waiter) = waiter {
            watches.insert(handle, Watch::Waiting(real, channel, waiter));
            self.changed.write(1)?;
        }
        Ok(found)
    }

    pub(super) fn forget(&self, handle: Handle) {
        if lock(&self.watches).remove(&handle).is_some() {
            let _ = self.changed.write(1);
        }
    }

    /// Waits on every file that a caller waits on. Returns only with an error.
    pub(crate) fn watch(&self) -> Result<()> {
        loop {
            let waited_on = |(handle, watch): (&Handle, &Watch<'_>)| match watch {
                Watch::Waiting(real, ..) => Some((*handle, real.clone())),
                Watch::Seen(_) => None,
            };
            let files: Vec<_> = lock(&self.watches).iter().filter_map(waited_on).collect();
            let mut polled: Vec<_> =
                files.iter().map(|(_, real)| PollFd::new(real.as_fd(), EVENTS)).collect();
            polled.push(PollFd::new(self.changed.as_fd(), PollFlags::POLLIN));
            match poll(&mut polled, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                result => result.context("cannot poll the real files")?,
            };
            let _ = self.changed.read();

            let mut watches = lock(&self.watches);
            for ((handle, _), found) in files.iter().zip(polled.iter().map(events)) {
                if let Some(watch) = watches.get_mut(handle).filter(|_| !found.is_empty())
                    && let Watch::Waiting(_, channel, waiter) =
                        std::mem::replace(watch, Watch::Seen(found))
                {
                    channel.wake(waiter).context("cannot write to /dev/cuse")?;
                }
            }
        }
    }
}
