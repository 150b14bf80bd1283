//! What `cused doctor` checks of NVIDIA's driver.

use std::fs;
use std::path::Path;

use anyhow::ensure;
use capabilities::Capabilities;
use service::config::Config;

use super::driver::{self, Module};
use super::files::DriverFiles;
use crate::families::diagnosis::{Diagnosis, Host};
use crate::sys::nodes::major_of;

/// Gives `None` if a failure has left further checks undone.
pub(super) fn diagnose(host: &Host<'_>, report: &mut Diagnosis) -> Option<()> {
    let Module { version, is_open } = report.need("NVIDIA's driver", Module::loaded())?;
    report.want(
        "its open kernel module",
        is_open,
        "the proprietary one may act on requests in ways that the published source does not show",
    );
    report.want(
        "nvidia-uvm",
        major_of("nvidia-uvm").is_some(),
        "CUDA needs it; run `modprobe nvidia-uvm`",
    );
    let parameters = fs::read_to_string(format!("{}/params", driver::PROC)).unwrap_or_default();
    if parameters.contains("RmProfilingAdminOnly: 1") {
        report.say(
            "note",
            "`profiling` needs the driver loaded with NVreg_RestrictProfilingToAdminUsers=0",
        );
    }
    if Path::new("/sys/module/nvidia_peermem").exists() {
        report.say(
            "note",
            "nvidia-peermem is loaded, and serves only leases with --isolation direct; others use dma-buf",
        );
    }
    let client_checks = || {
        ensure!(
            !parameters.to_ascii_lowercase().contains("rmvalidateclientdata"),
            "the driver's RegistryDwords change them; remove that setting"
        );
        Ok(())
    };
    report.need("the driver's checks of who owns a client", client_checks());

    // A job of `cused run` has the host's libraries, wherever those are.
    let usual = Config::default();
    let files = DriverFiles::find(&host.served.unwrap_or(&usual).cused.nvidia_dirs);
    match files.warning(Capabilities::default().for_gpu(Capabilities::default())) {
        Some(lack) if host.served.is_some() => report.fail(&lack),
        lack => report.want("its libraries", lack.is_none(), &lack.unwrap_or_default()),
    }
    let found = host.tables.choose_with_warning(&version);
    let found = found.and_then(|(choice, warning)| Ok((choice.abi()?, warning)));
    let (abi, warning) = report.need(&format!("a table for {version}"), found)?;
    warning.inspect(|warning| report.say("warning", warning));
    for (request, cause) in abi.withheld() {
        report.say("warning", &format!("{request} is denied: {cause}"));
    }
    let gpus = host.is_root.then(|| host.snapshot.gpus())?;
    for minor in gpus.iter().filter_map(|gpu| Some(gpu.minor?.0)) {
        report.need(&format!("GPU {minor}"), driver::open_gpus(&abi, &[minor]));
    }
    Some(())
}
