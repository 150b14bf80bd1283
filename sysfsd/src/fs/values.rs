//! Keeps the value that each open live file last read from its start, so that reading on is never
//! torn.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fuser::{Errno, FileHandle, FopenFlags, ReplyData, ReplyOpen};
use service::lock;
use topology::Value;

/// The limit on open live files, for each filesystem.
const MAX_OPENS: usize = 4096;

pub(crate) struct Values {
    /// Each open file has an entry, but one of an earlier process only once it is read.
    kept: Mutex<HashMap<FileHandle, Option<Value>>>,
    next: AtomicU64,
}

impl Values {
    pub(crate) fn new() -> Self {
        // Past the handles of any earlier process, which may still be open.
        let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
        let first = now.ok().and_then(|now| Duration::from(now).as_nanos().try_into().ok());
        Self { kept: Mutex::default(), next: AtomicU64::new(first.unwrap_or(1)) }
    }

    pub(crate) fn open(&self, reply: ReplyOpen) {
        let handle = FileHandle(self.next.fetch_add(1, Ordering::Relaxed));
        let mut kept = lock(&self.kept);
        if kept.len() >= MAX_OPENS {
            return reply.error(Errno::ENFILE);
        }
        kept.insert(handle, None);
        drop(kept);
        reply.opened(handle, FopenFlags::FOPEN_DIRECT_IO);
    }

    /// A file's value. As in sysfs, reading from the start again gives a fresh one.
    pub(crate) fn get(
        &self,
        handle: FileHandle,
        offset: u64,
        read: impl FnOnce() -> Value,
    ) -> Value {
        let kept = lock(&self.kept).get(&handle).filter(|_| offset > 0).cloned();
        kept.flatten().unwrap_or_else(|| {
            let value = read();
            lock(&self.kept).insert(handle, Some(value.clone()));
            value
        })
    }

    pub(crate) fn release(&self, handle: FileHandle) {
        lock(&self.kept).remove(&handle);
    }
}

pub(crate) fn reply_with_part(reply: ReplyData, value: &Value, offset: u64, size: u32) {
    match value {
        Ok(bytes) => {
            let rest = usize::try_from(offset)
                .ok()
                .and_then(|offset| bytes.get(offset..))
                .unwrap_or_default();
            reply.data(&rest[..rest.len().min(size as usize)]);
        }
        Err(errno) => reply.error(Errno::from_i32(*errno as i32)),
    }
}
