//! `cused doctor` on this machine's own kernel, which may be newer than any guest's.

#![cfg(target_arch = "x86_64")]

use integration::sh;

#[test]
fn the_probe_for_resending_agrees_with_the_kernels_version() {
    let report = sh(&format!("unshare -rm {} doctor", env!("CARGO_BIN_EXE_cused"))).stdout;
    let line = report.lines().find(|line| line.contains("FUSE_NOTIFY_RESEND"));
    // A vendor may have given it to an earlier kernel.
    let is_owed = launch::kernel::is_at_least("6.9");
    assert!(line.is_some_and(|line| line.starts_with("ok") || !is_owed), "{report}");
}
