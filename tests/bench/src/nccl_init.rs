//! Real NCCL's init, with a view that nothing has read yet as its `/sys`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use launch::mounts::{self, Detached};
use nccl::NcclRun;
use topology::Selection;
use topology::survey::Survey;

use crate::scratch::Scratch;
use crate::table::{ratio, seconds};
use crate::timing::{medians, time_command};

pub(crate) fn init(scratch: &Scratch) -> Result<()> {
    let archive = std::env::var_os("GPUGATE_NCCL").map(PathBuf::from);
    let program = nccl::link(&nccl::find(archive.as_deref())?)?;
    let machine = topology::load("hgx-h100".as_ref(), &Selection::default())?;
    let run = NcclRun::new(&Survey::of(&machine.snapshot, false), 1, 600)?;
    let init = |sys: &str| {
        let (argv, sys) = (run.argv(&program), scratch.at(sys));
        let mut command = Command::new(&argv[0]);
        run.prepare(command.args(&argv[1..]));
        let enter = move || {
            mounts::enter_private_namespace()?;
            launch::network::enter_private_namespace()?;
            Detached::tmpfs()?.attach("/dev/shm")?;
            Detached::copy_of(&sys)?.attach("/sys")
        };
        launch::process::before_exec(&mut command, move || enter().map_err(std::io::Error::other));
        let time = time_command(&mut command)?;
        ensure!(run.outcome(0)?.gpus.len() == 8, "NCCL has not found all the GPUs");
        Ok(time)
    };

    let _daemon = scratch.view_and_copy("hgx-h100");
    let mut fresh = || {
        let mut daemon = scratch.start("mkdir -p fresh; exec sysfsd mount hgx-h100 fresh");
        daemon.await_output("serving");
        let time = init("fresh");
        daemon.signal_and_wait("SIGTERM");
        time
    };
    let times = medians(15, [&mut fresh, &mut || init("copy")])?;
    ratio("NCCL's init for 8 GPUs, on a fresh mount", "on tmpfs", times, 1.1, seconds);
    Ok(())
}
