//! The doctor's checks of the kernel and the drivers.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use launch::mounts::Detached;
use service::config::Config;
use topology::{Selection, Snapshot};

use crate::families::{self, Diagnosis, Host, TableOptions};
use crate::run;
use crate::sys::listener;
use crate::transport::{cuse, has_thread_pidfds};

/// `served` is the services' configuration, if they are set up. Gives the host's devices.
pub(super) fn examine(
    tables: &TableOptions,
    served: Option<&Config>,
    report: &mut Diagnosis,
) -> Option<Snapshot> {
    let is_root = report.need("root", run::require_root()).is_some();
    report.need("CUSE", cuse::open_channel());
    let fuse = File::options().read(true).write(true).open("/dev/fuse");
    report.need("FUSE", fuse.context("cannot open /dev/fuse; run `modprobe fuse` as root"));
    if is_root {
        report.need("device rules in cgroup v2", run::try_device_rules());
        report.need("mount_setattr (Linux 5.12)", Detached::tmpfs().and_then(Detached::read_only));
    }
    // Without FUSE, a line above has failed already.
    if let Some(Ok(resends)) = is_root.then(sysfsd::kernel_resends_reads) {
        report.want(
            "FUSE_NOTIFY_RESEND (Linux 6.9)",
            resends,
            "without it, a read of /sys that sysfsd is answering when it restarts fails",
        );
    }
    if let Some(wakes_at_once) = report.need("seccomp notification", listener::try_listener()) {
        report.want(
            "SYNC_WAKE_UP (Linux 6.6)",
            wakes_at_once,
            "without it, each trapped call takes several times as long",
        );
    }
    report.want(
        "PIDFD_THREAD (Linux 6.9)",
        has_thread_pidfds(),
        "without it, a process whose first thread has ended cannot use its devices, and NVIDIA's \
         ioctls take longer",
    );

    let machine = topology::capture(Path::new("/sys"), &Selection::default());
    let machine = report.need("sysfs", machine.map_err(Into::into))?;
    let host = Host { snapshot: &machine.snapshot, tables, served, is_root };
    families::ALL.iter().for_each(|family| family.diagnose(&host, report));
    Some(machine.snapshot)
}
