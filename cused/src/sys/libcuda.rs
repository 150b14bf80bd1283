//! libcuda's `cuCheckpointProcess` calls, on another process. They need no `cuInit`: each is a
//! message, through `/proc/PID/fd`, to a thread of that process's own libcuda.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::ptr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use launch::procfs::Task;
use libloading::Library;

/// A GPU's memory is copied meanwhile. The process decides when it answers, and is not trusted.
const PATIENCE: Duration = Duration::from_secs(600);
/// For the work that is on the GPU to finish.
const LOCK_TIMEOUT_MS: u64 = 60_000;

/// A GPU's UUID, and that of the GPU that takes its place.
pub(crate) type GpuPair = [[u8; 16]; 2];
/// Each call's struct has 64 bytes, and all that is reserved in them must be zero.
type Arguments = [u64; 8];

/// `CUprocessState`, but for the state that nothing mends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CudaState {
    Running,
    Locked,
    Checkpointed,
}

pub(crate) struct Libcuda(Arc<Library>);

impl Libcuda {
    /// `file` must be the host's, as its code runs in this process.
    pub(crate) fn open(file: &Path) -> Result<Self> {
        // SAFETY: libcuda's initializers ask nothing of their caller.
        let library = unsafe { Library::new(file) }.context("cannot load libcuda")?;
        Ok(Self(Arc::new(library)))
    }

    pub(crate) fn state(&self, process: Task) -> Result<CudaState> {
        let [state, ..] = self.call("GetState", process, 0, Vec::new())?;
        let known = [CudaState::Running, CudaState::Locked, CudaState::Checkpointed];
        known.get(usize::try_from(state)?).copied().context("its CUDA state is lost")
    }

    pub(crate) fn lock(&self, process: Task) -> Result<()> {
        self.call("Lock", process, LOCK_TIMEOUT_MS, Vec::new()).map(drop)
    }

    pub(crate) fn checkpoint(&self, process: Task) -> Result<()> {
        self.call("Checkpoint", process, 0, Vec::new()).map(drop)
    }

    /// `pairs` must be empty, or name each of the process's GPUs.
    pub(crate) fn restore(&self, process: Task, pairs: &[GpuPair]) -> Result<()> {
        self.call("Restore", process, 0, pairs.to_vec()).map(drop)
    }

    pub(crate) fn unlock(&self, process: Task) -> Result<()> {
        self.call("Unlock", process, 0, Vec::new()).map(drop)
    }

    /// The struct starts with the address and number of `pairs`, or else with `first`.
    fn call(
        &self,
        action: &str,
        process: Task,
        first: u64,
        pairs: Vec<GpuPair>,
    ) -> Result<Arguments> {
        let (name, library) = (format!("cuCheckpointProcess{action}"), Arc::clone(&self.0));
        let late = anyhow!("{name} had no answer within {} s", PATIENCE.as_secs());
        let call = move || {
            let first = if pairs.is_empty() { first } else { pairs.as_ptr() as u64 };
            let mut arguments = [first, pairs.len() as u64, 0, 0, 0, 0, 0, 0];
            type Call = unsafe extern "C" fn(c_int, *mut Arguments) -> c_int;
            // SAFETY: each of these calls has that type.
            let function = unsafe { library.get::<Call>(name.as_bytes()) }
                .map_err(|_| anyhow!("the host's libcuda lacks {name}, which came with 570"))?;
            // SAFETY: the struct and the pairs outlive the call.
            let status = unsafe { function(process.0, &raw mut arguments) };
            ensure!(status == 0, "{name} failed with {}", error_name(&library, status));
            Ok(arguments)
        };
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || sender.send(call()).is_ok())?;
        let result = receiver.recv_timeout(PATIENCE).map_err(|_| late)?;
        let _ = thread.join();
        result
    }
}

fn error_name(library: &Library, status: c_int) -> String {
    type Call = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
    let mut name = ptr::null();
    // SAFETY: the call has that type, and on success gives a string that lives as long as libcuda.
    unsafe {
        match library.get::<Call>(b"cuGetErrorName").map(|it| it(status, &raw mut name)) {
            Ok(0) => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => format!("error {status}"),
        }
    }
}
