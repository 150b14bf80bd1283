//! A process that makes UVM_INITIALIZE for the worker.
//!
//! That call takes its caller's `mmap_lock` for writing. In the worker, each process of the lease
//! that starts would wait for any slow UVM call of another, and make all later ones wait too. With
//! the flag that the policy forces, the file keeps nothing of the process that initialized it.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use anyhow::{Context, Result};
use capabilities::nvidia::Call;
use nix::errno::Errno;
use service::{lock, wire};

use super::call;
use crate::sys::{fds, ioctl};

/// The ioctl's result or its errno, and its argument.
type Answer = (Result<i32, i32>, Vec<u8>);

/// The worker's end. The process ends when the socket is closed.
#[derive(Default)]
pub(super) struct UvmInit(Option<Mutex<UnixStream>>);

impl UvmInit {
    /// Forks, and so must be called before any thread is started.
    pub(super) fn start(&mut self, confine: &dyn Fn(&CStr) -> Result<()>) -> Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        let (_, socket) = launch::process::fork(ours, || serve(&theirs, confine))?;
        self.0 = Some(Mutex::new(socket));
        Ok(())
    }

    /// As [`call::run`], which takes over should the process have been killed.
    pub(super) fn run(&self, call: &mut Call<'_>, file: BorrowedFd<'_>) -> Result<i32, Errno> {
        self.ask(call, file).unwrap_or_else(|| call::run(call, file))
    }

    fn ask(&self, call: &mut Call<'_>, file: BorrowedFd<'_>) -> Option<Result<i32, Errno>> {
        let (socket, number) = (lock(self.0.as_ref()?), call.number());
        let argument = call.buffers().next()?;
        wire::send(&socket, &(number, &argument), &[file]).ok()?;
        let ((result, answer), _) = wire::receive::<Answer>(&socket).ok()??;
        argument.copy_from_slice(answer.get(..argument.len())?);
        Some(result.map_err(Errno::from_raw))
    }
}

fn serve(socket: &UnixStream, confine: &dyn Fn(&CStr) -> Result<()>) -> Result<u8> {
    // The lease's nodes and GPUs must go when the worker does.
    fds::close_inherited(socket.as_fd());
    confine(c"cused-uvm-init")?;
    // An error on the socket means that the worker was killed.
    while let Ok(Some(((number, mut argument), mut files))) = wire::receive::<(_, Vec<_>)>(socket) {
        let file = files.pop().context("no file came")?;
        let result = ioctl::flat(file.as_fd(), number, &mut argument);
        drop(file);
        let reply: Answer = (result.map_err(|errno| errno as i32), argument);
        let _ = wire::send(socket, &reply, &[]);
    }
    Ok(0)
}
