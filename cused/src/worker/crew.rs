//! Threads that take turns at one source of requests, so that a slow one holds up no other.

use std::sync::Mutex;
use std::thread::{self, Scope};

use anyhow::Result;

use super::{exit_on_error, lock};

/// For a lease with a GPU, whose calls the worker itself waits for.
pub(super) const MAX_THREADS: usize = 512;
/// More threads than this do not stay to wait.
const MAX_IDLE: usize = 4;

struct Count {
    all: usize,
    idle: usize,
}

struct Crew<R, H> {
    receive: R,
    handle: H,
    limit: usize,
    count: Mutex<Count>,
}

/// Handles requests until there are no more. The thread that receives one handles it, once it has
/// seen to it that another is receiving; `handle` is told if, at the limit, none is.
pub(super) fn serve<T>(
    limit: usize,
    receive: impl Fn() -> Result<Option<T>> + Sync,
    handle: impl Fn(T, bool) -> Result<()> + Sync,
) {
    let crew = Crew { receive, handle, limit, count: Mutex::new(Count { all: 1, idle: 1 }) };
    thread::scope(|scope| crew.work(scope));
}

impl<T, R, H> Crew<R, H>
where
    R: Fn() -> Result<Option<T>> + Sync,
    H: Fn(T, bool) -> Result<()> + Sync,
{
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        while let Some(request) = exit_on_error((self.receive)()) {
            let is_last = {
                let mut count = lock(&self.count);
                count.idle -= 1;
                let start =
                    || thread::Builder::new().spawn_scoped(scope, || self.work(scope)).is_ok();
                if count.idle == 0 && count.all < self.limit && start() {
                    count.all += 1;
                    count.idle += 1;
                }
                count.idle == 0
            };
            exit_on_error((self.handle)(request, is_last));
            let mut count = lock(&self.count);
            if count.idle == MAX_IDLE {
                count.all -= 1;
                return;
            }
            count.idle += 1;
        }
    }
}
