//! A process that does for a worker what that has given up the right to.

use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use service::wire;

/// How a helper is started. A later release's daemon may do so again for the same worker, so what
/// a helper takes and answers must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HelperOrder {
    /// The hidden command of cused's.
    pub(crate) command: String,
    /// The first message, which settles what the worker may ask.
    pub(crate) message: serde_json::Value,
}

/// The process ends when its socket is closed.
pub(crate) struct Helper {
    pub(crate) process: Child,
    pub(crate) order: HelperOrder,
    /// The worker's end, in whose place a new helper's is put.
    pub(crate) socket: Arc<Mutex<UnixStream>>,
}

impl HelperOrder {
    /// Gives the socket for the worker's requests.
    pub(crate) fn start(&self) -> Result<(Child, UnixStream)> {
        let (mut child, socket) = service::spawn_self("cused", &self.command)?;
        let sent = wire::send(&socket, &self.message, &[]);
        let reply = sent.and_then(|()| wire::receive::<IgnoredAny>(&socket)?.context("no reply"));
        if reply.is_err() {
            let _ = child.kill().and_then(|()| child.wait());
        }
        reply.with_context(|| format!("the {} has ended", self.command))?;
        Ok((child, socket))
    }
}
