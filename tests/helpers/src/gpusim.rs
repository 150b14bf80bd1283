//! Loading the simulated NVIDIA driver, and reading what it tells of itself.

use std::fs;

use crate::{sh, wait_until};

/// Its gauges, and its count of each request. It takes orders too.
pub const JOURNAL: &str = "/proc/driver/gpusim";

/// One of the simulated driver's gauges, or how often a request has reached it.
pub fn count(name: &str) -> i64 {
    let journal = fs::read_to_string(JOURNAL).unwrap();
    let found = journal.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    found.map_or(0, |count| count.parse().unwrap())
}

/// Waits until it holds nothing, and asserts that no GPU has touched an unmapped address.
#[track_caller]
pub fn assert_driver_is_idle() {
    for gauge in ["files", "clients", "channels", "gpu-bytes", "pinned-bytes", "dma-bufs"] {
        wait_until(&format!("the driver has no {gauge}"), || count(gauge) == 0);
    }
    assert_eq!(count("faults"), 0);
}

/// Loads the driver with these arguments of `simulate-gpus`, unless it has them, and clears its
/// journal. Unloading fails if an earlier test has left a file open.
pub fn simulate(arguments: &str) {
    const LOADED: &str = "/run/simulated-gpus";
    if fs::read_to_string(LOADED).ok().as_deref() != Some(arguments) {
        sh(&format!("simulate-gpus {arguments}")).ok();
        fs::write(LOADED, arguments).unwrap();
    }
    fs::write(JOURNAL, "clear").unwrap();
}

/// Loads the usual driver, with four GPUs.
pub fn four_gpus() {
    simulate("4 550");
}
