//! The tests that need two threads to run at the same moment. They run as root inside
//! `integration/vm --gpus 4`, one at a time, and each starts with `assert_cpus_run_at_once`.

#![allow(clippy::unwrap_used)]

mod gpu;
mod ports;
mod verbs;
