//! NVIDIA's own programs, unmodified.

use integration::sh;

use crate::{ALL_FOUR, CUSE_ONLY, LEASE, four_gpus, quietly, simulate};

const SECOND_GPU: &str =
    "GPU 0: gpugate Simulated GPU (UUID: GPU-22222222-2222-2222-2222-222222222200)\n";

fn work_as_on_the_bare_driver(branch: &str) {
    simulate(&format!("2 {branch}"));
    // The first line of the table is the time.
    let all = "bash -ec 'set -o pipefail; nvidia-smi -L; nvidia-smi | sed 1d; nvidia-smi -q | grep -v ^Timestamp'";
    let bare = quietly(all);
    assert!(
        bare.contains(&format!("Driver Version: {branch}.")) && bare.contains("200MiB"),
        "{bare}"
    );
    // A lease's UVM is bound to no address space, so its addressing mode is not HMM.
    assert_eq!(bare.matches(": HMM\n").count(), 2, "{bare}");
    let leased = quietly(&format!("cused run --gpu 0 --gpu 1 --caps utility -- {all}"));
    assert_eq!(leased, bare.replace(": HMM\n", ": None\n"));

    simulate(&format!("4 {branch}"));
    assert_eq!(quietly(&format!("{CUSE_ONLY} nvidia-smi -L")), SECOND_GPU);
    let one = quietly(&format!(
        "{LEASE} bash -ec 'nvidia-smi -L; nvidia-smi; nvidia-smi -q; cuda-client name'"
    ));
    assert!(one.starts_with(SECOND_GPU), "{one}");
    assert!(one.ends_with("\n\ndevice 0: gpugate Simulated GPU (GPU-22222222)\n"), "{one}");
    assert!(one.contains("00000000:45:00.0") && one.contains("200MiB"), "{one}");
    for other in ["GPU-1111", "GPU-3333", "GPU-4444", ":43:00", ":83:00", ":85:00"] {
        assert!(!one.contains(other), "{other} is in:\n{one}");
    }
}

#[test]
fn those_of_535_work_as_on_the_bare_driver() {
    work_as_on_the_bare_driver("535");
}

#[test]
fn those_of_550_work_as_on_the_bare_driver() {
    work_as_on_the_bare_driver("550");
}

#[test]
fn they_need_no_root_and_leave_the_nodes_alone() {
    four_gpus();
    let nodes = "stat -c '%n %t:%T %i' /dev/nvidia*";
    let before = quietly(nodes);
    // The checkout, and so the libraries, may be private.
    let script = "cp -L /usr/bin/nvidia-smi /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1 /dev/shm
        LD_LIBRARY_PATH=/dev/shm setpriv --reuid 65534 --regid 65534 --clear-groups /dev/shm/nvidia-smi -L";
    assert_eq!(
        quietly(&format!("cused run {ALL_FOUR} -- sh -ec '{script}'")),
        quietly("nvidia-smi -L")
    );

    let inside = quietly(&format!(
        "{LEASE} sh -ec \"{}; ls /proc/driver/nvidia/gpus /sys/bus/pci/drivers/nvidia | grep ^0000\"",
        "stat -c '%n %t:%T' /dev/nvidia*; stat -c %t:%T - </dev/nvidia1"
    ));
    let uvm = quietly("stat -c %t /dev/nvidia-uvm");
    let uvm = uvm.trim();
    assert_eq!(
        inside,
        format!(
            "/dev/nvidia-uvm {uvm}:0\n/dev/nvidia-uvm-tools {uvm}:1\n/dev/nvidia1 c3:1\n\
             /dev/nvidiactl c3:ff\nc3:1\n0000:45:00.0\n0000:45:00.0\n"
        )
    );
    sh(&format!("{LEASE} rm /dev/nvidia1")).ends(1, &["busy"]);
    sh(&format!("{LEASE} cat /dev/nvidia-uvm-tools")).ends(1, &["not permitted"]);
    assert_eq!(quietly(nodes), before);
}

#[test]
fn a_capture_asks_real_nvml() {
    four_gpus();
    let snapshot = sh("sysfsd capture --gpu 1 -o -").ok();
    assert!(snapshot.contains("GPU-22222222") && snapshot.contains("compute_capability: \"8.0\""));
}
