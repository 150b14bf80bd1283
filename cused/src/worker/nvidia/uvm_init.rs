//! A process that makes UVM_INITIALIZE for the worker.
//!
//! That call takes its caller's `mmap_lock` for writing. In the worker, each process of the lease
//! that starts would wait for any slow UVM call of another, and make all later ones wait too. With
//! the flag that the policy forces, the file keeps nothing of the process that initialized it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use anyhow::{Context, Result};
use capabilities::nvidia::Call;
use nix::errno::Errno;
use service::{lock, wire};

use super::arena;
use crate::lease::Lease;
use crate::worker::confine::{self, Role};

/// The ioctl's result or its errno, and its argument.
type Reply = (Result<i32, i32>, Vec<u8>);

/// The worker's end. The process ends when this is closed.
pub(super) struct UvmInit(Mutex<UnixStream>);

impl UvmInit {
    /// Call it before any thread is started.
    pub(super) fn start(lease: &Lease) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (_, socket) = launch::process::fork(ours, || serve(lease, &theirs))?;
        Ok(Self(Mutex::new(socket)))
    }

    /// As [`arena::run`], which takes over should the process have been killed.
    pub(super) fn run(&self, call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
        self.ask(call, file).unwrap_or_else(|| arena::run(call, file))
    }

    fn ask(&self, call: &mut Call<'_>, file: BorrowedFd<'_>) -> Option<Result<i32, Errno>> {
        let (socket, number) = (lock(&self.0), call.number());
        let argument = call.buffers().next()?;
        wire::send(&socket, &(number, &argument), &[file]).ok()?;
        let ((result, answer), _) = wire::receive::<Reply>(&socket).ok()??;
        argument.copy_from_slice(answer.get(..argument.len())?);
        Some(result.map_err(Errno::from_raw))
    }
}

fn serve(lease: &Lease, socket: &UnixStream) -> Result<u8> {
    // The lease's nodes and GPUs must go when the worker does.
    let own = socket.as_raw_fd().cast_unsigned();
    for (first, last) in [(3, own - 1), (own + 1, u32::MAX)] {
        #[allow(unsafe_code)]
        // SAFETY: their owners are in frames to which this process never returns.
        unsafe {
            libc::syscall(libc::SYS_close_range, first, last, 0)
        };
    }
    confine::confine(lease, Role::UvmInit)?;
    // An error on the socket means that the worker was killed.
    while let Ok(Some(((number, mut argument), mut files))) = wire::receive::<(_, Vec<_>)>(socket) {
        let file = files.pop().context("no file came")?;
        let result = arena::run_flat(number, &mut argument, file.as_fd());
        drop(file);
        let reply: Reply = (result.map_err(|errno| errno as i32), argument);
        let _ = wire::send(socket, &reply, &[]);
    }
    Ok(0)
}
