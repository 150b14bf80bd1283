//! Leases with simulated GPUs. These run as root inside `integration/vm --gpus 4`, one at a time.

#![allow(clippy::unwrap_used)]

mod boundary;
mod cuda;
mod drivers;
mod greed;
mod memory;
mod modules;
mod operators;
mod programs;
mod restore;
mod waiting;

use std::fs;

use integration::gpusim::{JOURNAL, assert_driver_is_idle, count};
use integration::{Running, sh};

const LEASE: &str = "cused run --gpu 1 --";
const WITH_RDMA: &str = "cused run --gpu 1 --caps rdma --";
const CUSE_ONLY: &str = "cused run --gpu 1 --cuse-only --";
const ALL_FOUR: &str = "--gpu 0 --gpu 1 --gpu 2 --gpu 3";

/// Loads the driver with these arguments of `simulate-gpus`, unless it has them, and clears its
/// journal. Unloading fails if an earlier test has left a file open.
fn simulate(arguments: &str) {
    const LOADED: &str = "/run/simulated-gpus";
    if fs::read_to_string(LOADED).ok().as_deref() != Some(arguments) {
        sh(&format!("simulate-gpus {arguments}")).ok();
        fs::write(LOADED, arguments).unwrap();
    }
    fs::write(JOURNAL, "clear").unwrap();
}

fn four_gpus() {
    simulate("4 550");
}

/// The standard output of a command that succeeds with nothing denied.
#[track_caller]
fn quietly(script: &str) -> String {
    let ran = sh(script).ends(0, &[]);
    assert_eq!(ran.stderr, "", "{script}");
    ran.stdout
}

fn worker_of(lease: &Running) -> String {
    quietly(&format!("pgrep -P {} -x cused-worker", lease.pid())).trim().to_owned()
}
