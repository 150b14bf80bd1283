//! What a transport and the worker know of each other.

use anyhow::Result;
use nix::errno::Errno;

use super::caller::Caller;
use super::request::Request;
use crate::lease::Device;
use crate::sys::listener::Reply;

/// A source of requests. Several threads take turns to receive from it.
pub(crate) trait Transport: Sync {
    /// What the kernel sends.
    type Message;

    /// Waits for the next message. Gives `None` once no more can come.
    fn receive(&self) -> Result<Option<Self::Message>>;

    /// Has `server` decide, and answers the caller. `is_last_thread` means that nothing more is
    /// received until this returns.
    fn handle(
        &self,
        message: Self::Message,
        server: &dyn Server,
        is_last_thread: bool,
    ) -> Result<()>;
}

/// The worker, as a transport sees it.
pub(crate) trait Server: Sync {
    fn ioctl(&self, request: &Request<'_>) -> Reply;

    /// The error for a `write`, which no device allows.
    fn write(&self, device: &Device, caller: Caller) -> Errno;

    /// Logs and traces a call that got no verdict.
    fn refused(&self, refusal: &Refusal<'_>);

    /// A CUSE node is being opened.
    fn note_open(&self);

    /// An ioctl has come that the seccomp profile should have trapped.
    fn note_untrapped_ioctl(&self);
}

/// A call that is denied without a look at a family's table.
pub(crate) struct Refusal<'a> {
    pub(crate) caller: Caller,
    /// `None` for a file that is not the lease's.
    pub(crate) device: Option<&'a Device>,
    /// Such as `open()`.
    pub(crate) call: &'a str,
    pub(crate) why: &'a str,
}
