//! Threads whose stacks are [`Block`]s. Rust's own map and unmap memory as they start and end.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use nix::errno::Errno;
use service::lock;

use super::blocks::Block;

/// Threads that have done their work. Each needs its stack until it is joined.
static ENDING: Mutex<Vec<Ending>> = Mutex::new(Vec::new());

struct Ending(libc::pthread_t, #[expect(dead_code, reason = "it is only dropped")] Block);

// SAFETY: any thread may join another. With musl, its id is a pointer.
unsafe impl Send for Ending {}

struct Start<'a> {
    work: Box<dyn FnOnce() + Send + 'a>,
    stack: Block,
}

/// A panic here aborts.
extern "C" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: `start_thread` gave up this box.
    let Start { work, stack } = *unsafe { Box::from_raw(start.cast::<Start<'_>>()) };
    work();
    // SAFETY: always sound.
    lock(&ENDING).push(Ending(unsafe { libc::pthread_self() }, stack));
    ptr::null_mut()
}

/// # Safety
/// All that `work` borrows must last until it has run.
unsafe fn start_thread(work: Box<dyn FnOnce() + Send + '_>) -> Result<(), Errno> {
    let ending = std::mem::take(&mut *lock(&ENDING));
    for thread in ending {
        // SAFETY: a thread is listed once, and so joined once.
        unsafe { libc::pthread_join(thread.0, ptr::null_mut()) };
    }
    let stack = Block::take(Block::SIZE)?;
    let bottom = stack.as_ptr().cast();
    let start = Box::into_raw(Box::new(Start { work, stack }));
    let (mut options, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the stack is kept until the thread is joined, and one side alone frees `start`.
    unsafe {
        libc::pthread_attr_init(options.as_mut_ptr());
        libc::pthread_attr_setstack(options.as_mut_ptr(), bottom, Block::SIZE);
        let error = libc::pthread_create(thread.as_mut_ptr(), options.as_ptr(), run, start.cast());
        libc::pthread_attr_destroy(options.as_mut_ptr());
        if error != 0 {
            drop(Box::from_raw(start));
            return Err(Errno::from_raw(error));
        }
    }
    Ok(())
}

/// Starts a thread that nobody waits for.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Errno> {
    // SAFETY: it borrows nothing.
    unsafe { start_thread(Box::new(work)) }
}

/// How many of a scope's threads are at work.
#[derive(Default)]
struct Working(Mutex<usize>, Condvar);

impl Working {
    fn leave(&self) {
        *lock(&self.0) -= 1;
        self.1.notify_one();
    }
}

/// As [`std::thread::Scope`].
pub(crate) struct Scope<'scope, 'env: 'scope> {
    working: Arc<Working>,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Waits for a scope's threads, during a panic too.
struct Wait<'a>(&'a Working);

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let idle = self.0.1.wait_while(lock(&self.0.0), |working| *working > 0);
        drop(idle.unwrap_or_else(PoisonError::into_inner));
    }
}

/// As [`std::thread::scope`].
pub(crate) fn scope<'env, T>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T) -> T {
    let scope = Scope { working: Arc::default(), invariant: PhantomData };
    let _wait = Wait(&scope.working);
    body(&scope)
}

impl<'scope> Scope<'scope, '_> {
    pub(crate) fn spawn(&'scope self, work: impl FnOnce() + Send + 'scope) -> Result<(), Errno> {
        *lock(&self.working.0) += 1;
        let working = self.working.clone();
        let counted = move || {
            work();
            working.leave();
        };
        // SAFETY: the scope does not end before `work` has.
        unsafe { start_thread(Box::new(counted)) }.inspect_err(|_| self.working.leave())
    }
}

#[test]
fn a_scope_waits_for_the_threads_of_its_threads() {
    for _ in 0..200 {
        let mut done = [false; 2];
        let [first, second] = &mut done;
        scope(|scope| {
            let outer = move || {
                scope.spawn(move || *second = true).unwrap();
                *first = true;
            };
            scope.spawn(outer).unwrap();
        });
        assert_eq!(done, [true; 2]);
    }
}
