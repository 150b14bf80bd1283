//! Runs a call once, however often the kernel presents it.
//!
//! A signal takes a trapped call back, even one that the worker has run, and the kernel then makes
//! it again. The preload holds signals, but cannot hold a stop, a debugger or the freezer. So it
//! also tags each call, in arguments that `ioctl` does not use and that a restart keeps.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use service::lock;

use crate::transport::{Caller, Reply, Request, Tag};

/// Locked while the call runs, and filled once it has.
type Memo = Arc<Mutex<Option<Reply>>>;

/// Each thread's latest call.
#[derive(Default)]
pub(super) struct Repeats(Mutex<HashMap<Caller, (Tag, Memo)>>);

impl Repeats {
    pub(super) fn once(
        &self,
        request: &Request<'_>,
        run: impl FnOnce() -> Result<Reply, Errno>,
    ) -> Result<Reply, Errno> {
        // A verb's mark can linger in a register, and is the same for every call.
        let tag = request.tag().filter(|tag| tag.why_unsealed().is_none());
        let Some(tag) = tag else { return run() };
        let memo = self.memo(request, tag)?;
        let mut memo = lock(&memo);
        if let Some(reply) = *memo {
            return Ok(reply);
        }
        let reply = run()?;
        // A call that is left to its caller has not run if it comes again.
        *memo = Some(reply).filter(|reply| !matches!(reply, Reply::Continue));
        Ok(reply)
    }

    fn memo(&self, request: &Request<'_>, tag: Tag) -> Result<Memo, Errno> {
        let mut latest = lock(&self.0);
        match latest.get(&request.caller) {
            Some((last, memo)) if tag.repeats(*last) => return Ok(memo.clone()),
            Some((last, _)) if tag.follows(*last) => {}
            // A call that was taken back long ago must not displace its thread's next one.
            _ => request.still_waits()?,
        }
        if latest.len() == latest.capacity() && latest.len() > 256 {
            latest.retain(|thread, _| thread.exists());
            let living = latest.len();
            latest.reserve(living);
        }
        let memo = Memo::default();
        latest.insert(request.caller, (tag, memo.clone()));
        Ok(memo)
    }
}
