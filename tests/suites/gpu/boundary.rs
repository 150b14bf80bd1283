//! What must not reach the driver. Each way is first shown to work on the bare one.

use std::fs;

use integration::{Running, sh};

use crate::{CUSE_ONLY, JOURNAL, LEASE, count, four_gpus, quietly, worker_of};

const DENIED: &str = "control 0x20800130";

#[test]
fn no_denied_escape_class_function_or_uvm_ioctl_arrives() {
    let arrived = || ["escape 0x4d", "class 0x402c", "escape 0x4a", "uvm 0x3e"].map(count);
    four_gpus();
    sh(&format!("{LEASE} gpu-client round others")).ends(
        0,
        &["NV_ESC_RM_ACCESS_REGISTRY", "class 0x402c", "value of function", "UVM_TOOLS_READ"],
    );
    assert_eq!(arrived(), [0; 4]);
    quietly("gpu-client round others");
    assert_eq!(arrived(), [1; 4]);
}

#[test]
fn no_denied_request_arrives_after_the_worker_is_killed() {
    four_gpus();
    let _ = fs::remove_file("/dev/shm/killed");
    let mut lease =
        Running::start(&format!("exec {LEASE} gpu-client round orphaned /dev/shm/killed"));
    lease.await_output("ready");
    let worker = worker_of(&lease);
    quietly(&format!("kill -KILL {worker}"));
    integration::wait_until("the worker is gone", || !integration::is_alive(&worker));
    fs::write("/dev/shm/killed", "").unwrap();
    lease.finish().ends(0, &["the worker ended early"]);
    assert_eq!(["files", DENIED].map(count), [0, 0]);
}

#[test]
fn other_gpus_are_neither_listed_nor_reached() {
    four_gpus();
    // The third GPU's id and instance.
    let bare = quietly("exec 3</dev/nvidia2; gpu-client gpus 0x8300 3");
    assert!(
        bare.ends_with("0x8500\ninstances: 0xf\nby id: 0\nattached: 0\nby instance: 0\n"),
        "{bare}"
    );
    for lease in [LEASE, CUSE_ONLY] {
        four_gpus();
        let ran =
            sh(&format!("{lease} gpu-client gpus 0x8300 3")).ends(0, &["a GPU outside the lease"]);
        assert_eq!(
            ran.stdout,
            "nvidia1: 0x4500 0x4500 0x4500\ninstances: 0x4\nby id: 0x1f\nattached: -1\nby instance: 0x1f\n"
        );
        assert_eq!(["control 0x21b", "escape 0xd4", "class 0x80"].map(count), [0, 0, 1]);
    }
}

#[test]
fn the_worker_is_no_administrator_and_has_a_user_of_its_own() {
    four_gpus();
    let script = format!("echo clear >{JOURNAL}; gpu-client share; echo ready; sleep 600");
    let mut lease = Running::start(&format!("exec {LEASE} sh -c '{script}'"));
    lease.await_output("ready");
    assert!(count("escape 0x2b") > 0 && count("as-admin") == 0);
    let worker = worker_of(&lease);
    let status = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
    let user = 0x7f00_0000 + worker.parse::<u32>().unwrap();
    for line in [
        &format!("Uid:\t{user}\t{user}\t{user}\t{user}"),
        "CapPrm:\t0000000000080006",
        "Seccomp:\t2",
    ] {
        assert!(status.contains(line), "{line} is not in:\n{status}");
    }
    lease.signal_and_wait("SIGTERM");
}
