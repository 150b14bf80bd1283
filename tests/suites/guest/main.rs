//! End-to-end tests, which run as root inside `integration/vm`, one at a time.

#![allow(clippy::unwrap_used)]

mod boundary;
mod cache;
mod endings;
mod live;
mod parity;
mod rootless;
mod sealing;
mod traffic;

use integration::Running;

const LEASE: &str = "cused run --uverbs uverbs0 --";
const CLIENT: &str = concat!(env!("OUT_DIR"), "/client");
/// Where the other C programs of this folder are.
const BUILT: &str = env!("OUT_DIR");
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[track_caller]
fn assert_lines(output: &str, expected: &[&str]) {
    assert_eq!(output.lines().collect::<Vec<_>>(), expected);
}

/// Copies the programs to where any user may run them, as a checkout may be private.
fn public_copy(program: &str) -> String {
    let copy = format!("/tmp/public-{}", program.rsplit('/').next().unwrap());
    integration::sh(&format!("test -e {copy} || install -m 755 $(command -v {program}) {copy}"))
        .ok();
    copy
}

/// The root of a command that waits, through which a test can read what that command sees.
fn root_seen_by(command: &mut Running) -> String {
    command.await_output("ready");
    let pid = integration::sh(&format!("pgrep -g {} -x sleep", command.pid())).ok();
    format!("/proc/{}/root", pid.trim())
}

/// A command that prints `ready` once its `sleep` is running.
const WAITING: &str =
    "sh -c 'sleep 600 & until pgrep -P $$ -x sleep; do :; done; echo ready; wait'";
