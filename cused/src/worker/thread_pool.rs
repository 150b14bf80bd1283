//! A pool of threads that take turns at one source of requests.
//!
//! One thread has the turn, and handles each request that it receives: the kernel would wake every
//! thread that waits, and a flood would keep them all busy. While requests come, a second thread
//! watches, and takes the turn from one that is stuck, so that a slow request holds up no other.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use launch::procfs::Task;
use service::lock;

use super::fatal::exit_on_error;
use crate::sys::threads::{self, Scope};

/// For a lease with a GPU, whose calls the worker itself waits for.
pub(super) const MAX_THREADS: usize = 128;
/// Beyond these, only a thread that sleeps loses its turn, so that no lease takes more CPUs.
const MAX_RUNNING: usize = 4;
/// A request is slow if the watcher has seen it twice.
const TICK: Duration = Duration::from_millis(1);
/// The watcher leaves after this many with no request.
const IDLE_TICKS: u32 = 20;

#[derive(Default)]
struct State {
    /// How many threads there are, with the watcher.
    threads: usize,
    is_watched: bool,
    /// How many requests have been received.
    received: u64,
    /// The thread that has the turn, while it handles a request.
    handler: Option<Task>,
}

struct ThreadPool<R, H> {
    receive: R,
    handle: H,
    limit: usize,
    state: Mutex<State>,
}

/// Handles requests until there are no more. `handle` is told if no other thread could relieve it.
pub(super) fn serve<T>(
    limit: usize,
    receive: impl Fn() -> Result<Option<T>> + Sync,
    handle: impl Fn(T, bool) -> Result<()> + Sync,
) {
    let state = Mutex::new(State { threads: 1, ..State::default() });
    let pool = ThreadPool { receive, handle, limit, state };
    threads::scope(|scope| pool.work(scope));
}

impl<T, R, H> ThreadPool<R, H>
where
    R: Fn() -> Result<Option<T>> + Sync,
    H: Fn(T, bool) -> Result<()> + Sync,
{
    /// Handles requests until the turn is lost, or the requests end.
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let own = Task(nix::unistd::gettid().as_raw());
        while let Some(request) = exit_on_error((self.receive)()) {
            let is_last = {
                let mut state = lock(&self.state);
                (state.received, state.handler) = (state.received + 1, Some(own));
                !self.find_watcher(&mut state, scope)
            };
            exit_on_error((self.handle)(request, is_last));
            let mut state = lock(&self.state);
            if state.handler.take_if(|handler| *handler == own).is_none() {
                state.threads -= 1;
                // At the limit, the thread that has the turn was left without one.
                self.find_watcher(&mut state, scope);
                return;
            }
        }
    }

    fn find_watcher<'scope>(
        &'scope self,
        state: &mut State,
        scope: &'scope Scope<'scope, '_>,
    ) -> bool {
        let watch = move || _ = self.wins_turn().then(|| self.work(scope));
        if !state.is_watched && state.threads < self.limit && scope.spawn(watch).is_ok() {
            (state.threads, state.is_watched) = (state.threads + 1, true);
        }
        state.is_watched
    }

    fn wins_turn(&self) -> bool {
        let (mut seen, mut idle) = (lock(&self.state).received, 0);
        loop {
            thread::sleep(TICK);
            let mut state = lock(&self.state);
            let is_same = std::mem::replace(&mut seen, state.received) == state.received;
            idle = if is_same && state.handler.is_none() { idle + 1 } else { 0 };
            let has_room = state.threads <= MAX_RUNNING;
            let is_stuck = |it: &mut Task| is_same && (has_room || it.state() != Some('R'));
            let has_won = state.handler.take_if(is_stuck).is_some();
            if has_won || idle == IDLE_TICKS {
                (state.threads, state.is_watched) = (state.threads - usize::from(!has_won), false);
                return has_won;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    /// The most requests that were ever in hand at once.
    fn most_at_once(limit: usize, requests: usize, handle: impl Fn() + Sync) -> usize {
        let [next, now, most] = [0; 3].map(AtomicUsize::new);
        let receive = || Ok((next.fetch_add(1, SeqCst) < requests).then_some(()));
        serve(limit, receive, |(), _| {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            handle();
            now.fetch_sub(1, SeqCst);
            Ok(())
        });
        most.into_inner()
    }

    #[test]
    fn requests_that_sleep_get_a_thread_each_up_to_the_limit() {
        let all_there = Barrier::new(12);
        assert_eq!(most_at_once(12, 36, || _ = all_there.wait()), 12);
    }

    #[test]
    fn requests_that_compute_get_only_a_few() {
        let spin = || {
            let start = std::time::Instant::now();
            while start.elapsed() < 20 * TICK {}
        };
        // One more may be caught as it waits for the lock or a page.
        assert!(most_at_once(MAX_THREADS, 40, spin) <= MAX_RUNNING + 2);
    }
}
