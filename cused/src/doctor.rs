//! `cused doctor`: what this host lacks, and what is lost without it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use service::config::{Config, DEFAULT_FILE};
use topology::Selection;

use crate::nvidia::{self, Module, TableOptions};
use crate::{container, cuse, worker};

#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    fn say(&self, level: &str, text: &str) {
        let text = text.replace(char::is_control, " ");
        let _ = writeln!(std::io::stdout(), "{level:8} {text}");
    }

    /// Something that no lease, or none of a kind, can do without.
    fn need<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        self.has_failed |= result.is_err();
        match &result {
            Ok(_) => self.say("ok", what),
            Err(error) => self.say("FAILED", &format!("{what}: {error:#}")),
        }
        result.ok()
    }

    fn want(&self, what: &str, is_there: bool, lost: &str) {
        if is_there {
            self.say("ok", what)
        } else {
            self.say("warning", &format!("{what}: {lost}"))
        }
    }
}

/// Gives 1 if a check has failed.
pub(crate) fn examine(tables: &TableOptions) -> u8 {
    let mut report = Report::default();
    let is_root = report.need("root", crate::run::require_root()).is_some();
    report.need("CUSE", cuse::open_channel());
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    report.need("FUSE", fuse.context("cannot open /dev/fuse; run `modprobe fuse` as root"));
    if is_root {
        report.need("device rules in cgroup v2", container::try_device_rules());
    }
    if let Some(wakes_at_once) = report.need("seccomp notification", worker::try_listener()) {
        report.want(
            "SYNC_WAKE_UP (Linux 6.6)",
            wakes_at_once,
            "without it, each trapped call takes several times as long",
        );
    }
    report.want(
        "PIDFD_THREAD (Linux 6.9)",
        worker::has_thread_pidfds(),
        "without it, a process whose first thread has ended cannot use its devices",
    );

    let Some(machine) = report.need(
        "sysfs",
        topology::capture(Path::new("/sys"), &Selection::default()).map_err(Into::into),
    ) else {
        return 1;
    };
    let nics = machine.snapshot.verbs_devices();
    if nics.is_empty() {
        report.say("absent", "RDMA NICs");
    } else {
        let names: Vec<_> = nics.into_iter().map(|nic| nic.name).collect();
        let lack = worker::require_seals().err().map(|error| error.to_string());
        let what = format!("sealed verbs (Linux 6.10), for {}", names.join(", "));
        report.want(&what, lack.is_none(), &lack.unwrap_or_default());
    }
    if Path::new(nvidia::PROC).exists() {
        let minors: Vec<u32> =
            machine.snapshot.gpus().iter().filter_map(|gpu| Some(gpu.minor?.0)).collect();
        examine_nvidia(&mut report, tables, is_root.then_some(&minors));
    } else {
        report.say("absent", "NVIDIA's driver");
    }
    report.has_failed.into()
}

fn examine_nvidia(
    report: &mut Report,
    tables: &TableOptions,
    minors: Option<&Vec<u32>>,
) -> Option<()> {
    let Module { version, is_open } = report.need("NVIDIA's driver", Module::loaded())?;
    report.want(
        "its open kernel module",
        is_open,
        "the proprietary one may act on requests in ways that the published source does not show",
    );
    report.want(
        "nvidia-uvm",
        nvidia::major_of("nvidia-uvm").is_some(),
        "CUDA needs it; run `modprobe nvidia-uvm`",
    );
    let parameters = fs::read_to_string(format!("{}/params", nvidia::PROC)).unwrap_or_default();
    if parameters.contains("RmProfilingAdminOnly: 1") {
        report.say(
            "note",
            "`profiling` needs the driver loaded with NVreg_RestrictProfilingToAdminUsers=0",
        );
    }
    if Path::new("/sys/module/nvidia_peermem").exists() {
        report.say(
            "note",
            "nvidia-peermem is loaded, but serves no lease; GPUDirect must use dma-buf",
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

    // The daemon goes by its configuration, and not by this command's flags.
    let served = Config::load(None).map(|config| TableOptions::of(&config));
    if let Some(served) = served.ok().filter(|it| *it != TableOptions::of(&Config::default()))
        && let Err(error) = served.choose(&version)
    {
        report.say("warning", &format!("by {DEFAULT_FILE}, cused serve leases no GPU: {error:#}"));
    }
    let found = tables.choose_with_warning(&version);
    let found = found.and_then(|(choice, warning)| Ok((choice.abi()?, warning)));
    let (abi, warning) = report.need(&format!("a table for {version}"), found)?;
    warning.inspect(|warning| report.say("warning", warning));
    for (request, cause) in abi.withheld() {
        report.say("warning", &format!("{request} is denied: {cause}"));
    }
    for &minor in minors? {
        report.need(&format!("GPU {minor}"), nvidia::open_gpus(&abi, &[minor]));
    }
    Some(())
}
