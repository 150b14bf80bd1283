//! Mapping, pinning and exporting memory.

use std::fs;

use integration::{Running, sh, wait_until};

use crate::{CUSE_ONLY, JOURNAL, LEASE, WITH_RDMA, count, four_gpus, quietly, simulate};

const EXPORT: &str = "escape 0xd9";

#[test]
fn a_client_finds_its_own_bytes_in_a_dma_buf_of_either_layout() {
    for driver in ["4 535", "4 550 version=570.211.01", "4 550 version=580.126.20", "4 550"] {
        simulate(driver);
        let output = quietly(&format!("{WITH_RDMA} gpu-client memory"));
        assert_eq!(
            output,
            "create: 0\nappend: 0\n\
             the dma-buf holds: written to the GPU, written to the host\n\
             open: 8192 bytes of GPU memory, 4096 pinned, 1 dma-bufs, 1 clients\n\
             devices closed: 4096 bytes of GPU memory, 4096 pinned, 1 dma-bufs, 0 clients\n\
             all closed: 0 bytes of GPU memory, 0 pinned, 0 dma-bufs, 0 clients\n",
            "{driver}"
        );
        assert_eq!(output, quietly("gpu-client memory"));
    }
}

#[test]
fn a_failed_export_answers_as_the_driver_does_and_leaks_nothing() {
    four_gpus();
    // The driver itself leaves the descriptor behind when it cannot write its answer.
    let bare = quietly("gpu-client failed-exports");
    let expected = bare.replace("left over: 1 fds, 1 dma-bufs", "left over: 0 fds, 0 dma-bufs");
    assert!(expected != bare && expected.contains("no room for it: 0x59"), "{bare}");
    assert_eq!(quietly(&format!("{WITH_RDMA} gpu-client failed-exports")), expected);
}

#[test]
fn the_verbs_proxy_takes_the_dma_buf() {
    four_gpus();
    // Soft-RoCE cannot register one. A NIC in the lease implies `rdma`.
    let lease = "cused run --gpu 1 --uverbs uverbs0 --trace /tmp/trace --";
    assert_eq!(quietly("gpu-client register"), "EOPNOTSUPP\n");
    assert_eq!(quietly(&format!("{lease} gpu-client register")), "EOPNOTSUPP\n");
    let line = quietly("grep REG_DMABUF_MR /tmp/trace");
    assert!(line.contains(r#""verdict":"in-caller""#), "{line}");
}

#[test]
fn without_rdma_or_the_profile_no_export_reaches_the_driver() {
    four_gpus();
    let ran = sh(&format!("NVIDIA_DRIVER_CAPABILITIES=all,rdma {LEASE} gpu-client memory")).ends(
        0,
        &[
            "NVIDIA_DRIVER_CAPABILITIES cannot grant rdma",
            "denied NV_ESC_EXPORT_TO_DMABUF_FD on /dev/nvidia1: it needs the capability rdma",
        ],
    );
    assert_eq!(ran.stdout, "create: 0x56\n");
    let lacks = "the container lacks gpugate's seccomp profile";
    sh("cused run --gpu 1 --caps rdma --cuse-only -- gpu-client foreign never /")
        .ends(1, &["denied NV_ESC_EXPORT_TO_DMABUF_FD", lacks]);
    sh(&format!("{CUSE_ONLY} gpu-client memory")).ends(1, &["denied NV_ESC_RM_MAP_MEMORY", lacks]);
    assert_eq!(count(EXPORT), 0);
}

/// Has one process name the client that another has made, and gives what it printed.
fn name_anothers_client(prefix: &str, history: &str) -> String {
    sh("rm -f /dev/shm/held /dev/shm/done").ok();
    let mut thief = Running::start(&format!("{prefix} gpu-client foreign {history} /dev/shm/held"));
    thief.await_output("released");
    let mut owner = Running::start(&format!("{prefix} gpu-client hold /dev/shm/done"));
    owner.await_output("holding");
    fs::write(JOURNAL, "clear").unwrap();
    fs::write("/dev/shm/held", "").unwrap();
    let ran = thief.finish().ends(0, &[]);
    fs::write("/dev/shm/done", "").unwrap();
    owner.finish().ok();
    ran.stdout + &ran.stderr
}

#[test]
fn another_leases_client_is_refused_even_if_it_was_once_this_ones() {
    four_gpus();
    assert_eq!(name_anothers_client("", "never"), "released\nexport: 0\nevent: 0\n");
    assert_eq!(count(EXPORT), 1);
    for history in ["never", "freed", "closed"] {
        let output = name_anothers_client(WITH_RDMA, history);
        assert!(output.starts_with("released\nexport: 0x23\nevent: 0x23\n"), "{output}");
        assert!(output.contains("it names a client that is not the lease's"), "{output}");
        assert_eq!((count(EXPORT), count("escape 0xce")), (0, 0), "{history}");
    }
}

#[test]
fn the_processes_of_one_lease_share_memory() {
    four_gpus();
    assert_eq!(
        quietly(&format!("{LEASE} gpu-client share")),
        "by descriptor: shared\nby handle: shared\n"
    );
}

#[test]
fn a_killed_client_leaves_nothing_while_its_lease_goes_on() {
    four_gpus();
    let mut lease = Running::start(&format!(
        "exec {WITH_RDMA} sh -c 'gpu-client memory wait; echo gone; sleep 600'"
    ));
    lease.await_output("open: 8192 bytes");
    sh(&format!("kill -KILL $(pgrep -g {} -x gpu-client)", lease.pid())).ok();
    lease.await_output("gone");
    // The one file is the worker's hold on the GPU.
    assert_eq!(
        ["gpu-bytes", "pinned-bytes", "dma-bufs", "clients", "files"].map(count),
        [0, 0, 0, 0, 1]
    );
    lease.signal_and_wait("SIGKILL");
    wait_until("the worker lets the GPU go", || count("files") == 0);
}

#[test]
fn managing_imex_takes_its_capability_and_its_node() {
    four_gpus();
    assert_eq!(quietly("cused run --gpu 1 --caps fabric-imex-mgmt -- gpu-client imex"), "0\n");
    let ran =
        sh(&format!("{LEASE} gpu-client imex")).ends(0, &["needs the capability fabric-imex-mgmt"]);
    assert_eq!((ran.stdout.as_str(), count("class 0xf1")), ("0x22\n", 1));
}
