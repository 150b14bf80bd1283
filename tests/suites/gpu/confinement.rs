//! What is out of a job's reach, and out of its worker's, beyond the lease's own nodes.

use integration::{Running, sh, wait_until};

use crate::{four_gpus, quietly, worker_of};

const NOT_THE_LEASES: &str = "the file is not one of this lease's devices";

#[test]
fn a_real_file_of_a_family_that_the_lease_lacks_is_filtered() {
    four_gpus();
    // NV_ESC_CARD_INFO for one GPU, and RDMA_VERBS_IOCTL
    let cases = [
        ("--uverbs rxe0", "/dev/nvidiactl", "0xc04846c8"),
        ("--gpu 1", "/dev/infiniband/uverbs0", "0xc0181b01"),
    ];
    for (devices, real, number) in cases {
        let call = format!(
            r#"perl -e '$room = "\0" x 4096; syscall(16, 9, {number}, $room); print $!{{ENOTTY}} ? "stopped" : "reached"' 9<>{real}"#
        );
        assert_eq!(quietly(&call), "reached");
        let in_lease = sh(&format!("cused run {devices} -- {call}")).ends(0, &[NOT_THE_LEASES]);
        assert_eq!(in_lease.stdout, "stopped");
    }
}

#[test]
fn a_worker_can_open_no_file_of_the_hosts() {
    four_gpus();
    sh("echo secret >/run/secret; chmod 666 /run/secret").ok();
    let hosts = [
        "/run/secret",
        "/proc/1/root/run/secret",
        "/proc/sys/kernel/ostype",
        "1/root/run/secret",
        "../../../run/secret",
    ];
    for devices in ["--uverbs rxe0", "--gpu 1 --uverbs rxe0"] {
        let job = "ibv_devinfo >/dev/null; echo ready; sleep 600";
        let mut lease = Running::start(&format!("exec cused run {devices} -- sh -c '{job}'"));
        lease.await_output("ready");
        let (inject, worker) = (concat!(env!("OUT_DIR"), "/inject"), worker_of(&lease));
        let tried = quietly(&format!("{inject} {worker} /proc/1/status {}", hosts.join(" ")));
        let refused = hosts.map(|path| format!("{path}: no\n")).concat();
        assert_eq!(tried, format!("/proc/1/status: read\n{refused}"));
        lease.signal_and_wait("SIGTERM");
    }
}

#[test]
fn a_job_whose_worker_has_died_finds_no_other_lease_at_its_numbers() {
    let job = r#"trap 'true <>/dev/infiniband/uverbs0 && echo opened; exit 0' TERM
                 echo ready; sleep 600 & wait"#;
    std::fs::write("/tmp/orphan", job).unwrap();
    let mut orphan = Running::start("exec cused run --uverbs rxe0 -- bash /tmp/orphan");
    orphan.await_output("ready");
    sh(&format!("kill -KILL {}", worker_of(&orphan))).ok();
    wait_until("its node is gone", || sh("ls /sys/class/cuse").ok().is_empty());

    let mut next = Running::start("exec cused run --uverbs rxe1 -- sh -c 'echo ready; sleep 600'");
    next.await_output("ready");
    orphan.signal("SIGTERM");
    assert_eq!(orphan.finish().ends(0, &["No such device or address"]).stdout, "ready\n");
    next.signal_and_wait("SIGTERM");
}
