//! Has a job's processes let go of their GPUs before a dump, and take them again afterwards.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use launch::procfs::Task;
use service::config::Config;
use topology::remap::GpuRecord;

use super::running;
use crate::families::nvidia::DriverFiles;
use crate::families::{self, Family, verbs};
use crate::sys::libcuda::{CudaState, GpuPair, Libcuda};

/// The host's, as the loader finds it.
pub(super) const LIBCUDA: &str = "libcuda.so.1";

/// The host's that containers get.
pub(crate) fn libcuda_of(config: &Config) -> PathBuf {
    DriverFiles::find(&config.cused.nvidia_dirs).libcuda().unwrap_or(LIBCUDA.as_ref()).to_owned()
}

/// The devices that a process has open or mapped.
fn held_devices(process: Task) -> BTreeSet<String> {
    let maps = process.text("maps");
    let mapped = maps.lines().filter_map(|line| line.split_whitespace().nth(5)).map(str::to_owned);
    let files = running::files(process).map(|file| file.1).chain(mapped);
    files.filter(|file| families::is_device(file)).collect()
}

fn describe(process: Task) -> String {
    let (name, inside) = (process.text("comm"), process.inner("NSpid").unwrap_or(0));
    format!("process {} ({}; {inside} in the lease)", process.0, name.trim_end())
}

/// Says what these processes hold, and the cure.
fn refusal(holders: &[Task]) -> String {
    let holds = |&process: &Task| {
        format!("{} holds {}", describe(process), Vec::from_iter(held_devices(process)).join(", "))
    };
    format!(
        "{}; no device may be open at a save: have the job close its NICs, and any GPU that \
         libcuda or cuda-checkpoint cannot close for it",
        Vec::from_iter(holders.iter().map(holds)).join("; ")
    )
}

fn holders(processes: &[Task], is_wanted: impl Fn(&str) -> bool) -> Vec<Task> {
    let holds = |process: &Task| held_devices(*process).iter().any(|file| is_wanted(file));
    processes.iter().copied().filter(holds).collect()
}

/// Fails, and names them, if any of the processes holds a device.
pub(super) fn require_no_device(processes: &[Task]) -> Result<()> {
    let holders = holders(processes, |_| true);
    ensure!(holders.is_empty(), refusal(&holders));
    Ok(())
}

/// Processes whose GPU state is in their own memory. Dropping this gives them their GPUs back.
pub(crate) struct Suspended {
    libcuda: Option<Libcuda>,
    processes: Vec<Task>,
}

impl Suspended {
    /// Afterwards none of `job` holds a device. `libcuda` is loaded only if one has a GPU.
    pub(crate) fn new(libcuda: &Path, job: &[Task]) -> Result<Self> {
        let (with_gpus, nic_files) = (holders(job, |_| true), verbs::Verbs.open_file_prefixes());
        let with_nics =
            holders(&with_gpus, |file| nic_files.iter().any(|start| file.starts_with(start)));
        ensure!(with_nics.is_empty(), refusal(&with_nics));

        let mut suspended = Self { libcuda: None, processes: Vec::new() };
        if with_gpus.is_empty() {
            return Ok(suspended);
        }
        let libcuda = Libcuda::open(libcuda).with_context(|| refusal(&with_gpus))?;
        let libcuda = suspended.libcuda.insert(libcuda);
        // All are locked first, as one's work on a GPU may wait for another's.
        for &process in &with_gpus {
            ensure!(process.state() != Some('T'), "{} is stopped", describe(process));
            libcuda.lock(process).with_context(|| refusal(&[process]))?;
            suspended.processes.push(process);
        }
        for &process in &with_gpus {
            let failure = || format!("cannot save the GPU state of {}", describe(process));
            libcuda.checkpoint(process).with_context(failure)?;
        }
        require_no_device(job).map(|()| suspended)
    }

    /// As the job knows them.
    pub(crate) fn pids(&self) -> Vec<u32> {
        self.processes.iter().filter_map(|process| process.inner("NSpid")).collect()
    }

    /// For a job that is to go on where it is.
    pub(crate) fn resume(mut self) -> Result<()> {
        self.libcuda.take().map_or(Ok(()), |libcuda| resume(&libcuda, &self.processes, &[]))
    }

    /// For a job that has ended.
    pub(crate) fn forget(mut self) {
        self.libcuda = None;
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.libcuda.as_ref().map(|it| resume(it, &self.processes, &[])) {
            tracing::error!("{error:#}");
        }
    }
}

/// Tries each process, whatever becomes of the others.
fn resume(libcuda: &Libcuda, processes: &[Task], pairs: &[GpuPair]) -> Result<()> {
    let each = |step: &dyn Fn(Task) -> Result<()>| {
        let take = |&process: &Task| {
            step(process)
                .with_context(|| format!("{} cannot have its GPUs back", describe(process)))
        };
        Vec::from_iter(processes.iter().map(take))
    };
    let restored = each(&|process| match libcuda.state(process)? {
        CudaState::Checkpointed => libcuda.restore(process, pairs),
        _ => Ok(()),
    });
    let unlocked = each(&|process| libcuda.unlock(process));
    restored.into_iter().chain(unlocked).collect()
}

/// Resumes those of a restored `job` that [`Suspended::pids`] has named.
pub(crate) fn resume_restored(
    libcuda: &Path,
    job: &[Task],
    pids: &[u32],
    pairs: &[GpuPair],
) -> Result<()> {
    let is_named = |process: &Task| process.inner("NSpid").is_some_and(|pid| pids.contains(&pid));
    match Vec::from_iter(job.iter().copied().filter(is_named)) {
        named if named.is_empty() => Ok(()),
        named => resume(&Libcuda::open(libcuda)?, &named, pairs),
    }
}

/// Each saved GPU with its successor. None if nothing moves, as libcuda before 580 takes none.
pub(crate) fn gpu_pairs(gpus: &[(GpuRecord, GpuRecord)]) -> Result<Vec<GpuPair>> {
    let bytes = |gpu: &GpuRecord| {
        let digits = gpu.uuid.trim_start_matches("GPU-").replace('-', "");
        let number = u128::from_str_radix(&digits, 16);
        number.map(u128::to_be_bytes).with_context(|| format!("{} is no GPU's UUID", gpu.uuid))
    };
    let moves = gpus.iter().any(|(old, new)| old.uuid != new.uuid);
    gpus.iter().filter(|_| moves).map(|(old, new)| Ok([bytes(old)?, bytes(new)?])).collect()
}
