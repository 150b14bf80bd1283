//! From the last release's package to this one, under a running job.

use std::fs;

use integration::{Running, sh};

use crate::UPGRADE;
use crate::runtime::{Container, GPUS, Lease, Log, ROOT, TRAFFIC, in_host_network, spec};

/// `tests/released-package` builds it.
const RELEASED: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/released.deb");

#[test]
#[ignore = "it needs a guest of its own, in the suite upgrade"]
fn neither_a_job_nor_its_lease_notices() {
    // The guest's PATH has the working tree's programs first.
    sh(&format!(
        "dpkg --install {RELEASED}; for it in cused sysfsd; do ln -sf /usr/bin/$it $(command -v $it); done
         cd /etc/gpugate; sed -i 's/# allow_unsealed: false/allow_unsealed: true/' config.yaml
         systemctl restart cused; ! cused lease create --help | grep -e --isolation"
    ))
    .ok();
    let lease = Lease::new("job", "--gpu 1 --uverbs rxe0");
    let bundle = in_host_network(spec(&[&lease]));
    let container = Container::start("job", &bundle);
    let round = format!("{GPUS}; gpu-client memory >/dev/null; {TRAFFIC}");
    let mut job = Running::start(
        &container.command(&format!("until test -e /stop; do {round}; done; {round}")),
    );
    job.await_output("20 iters");
    let (before, log) = (lease.show(), Log::from_now());

    sh(&format!(
        "dpkg --force-confold --install {UPGRADE}; cused lease create --help | grep -e --isolation"
    ))
    .ok();
    let after = lease.show();
    for key in ["state", "worker_pid", "containers", "gpus", "nics", "capabilities", "created"] {
        assert_eq!(after[key], before[key], "{key}");
    }
    assert_eq!((&after["state"], after.get("faults")), (&"open".into(), None));
    fs::write(format!("{ROOT}/stop"), "").unwrap();
    let ran = job.finish().ends(0, &[]);
    assert_eq!((ran.stdout.replace("GPU-2\n20 iters\n", ""), ran.stderr), Default::default());

    // The old worker also takes new listeners, and a new container has the new preload.
    for container in [&container, &Container::start("new", &bundle)] {
        assert_eq!(container.exec(&round).ok(), "GPU-2\n20 iters\n");
    }
    assert_eq!(log.first_error(), None, "{}", log.text());
}
