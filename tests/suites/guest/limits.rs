//! A job's own limits and sandbox, and what the log blames.

use integration::{quietly, sh};

use crate::{BUILT, LEASE};

#[test]
fn seventy_processes_share_a_low_limit_on_descriptors() {
    // Without CAP_SYS_RESOURCE, the worker has to live within it.
    for wrapper in ["", "setpriv --bounding-set -sys_resource"] {
        let output = quietly(&format!("ulimit -n 128; {wrapper} {LEASE} {BUILT}/limited many"));
        assert_eq!(output, "70 made verbs\n");
    }
}

#[test]
fn a_page_that_cannot_be_sealed_fails_the_verb_and_the_log_says_why() {
    let run = |how: &str| sh(&format!("{LEASE} {BUILT}/limited {how}"));
    assert_eq!(quietly(&format!("{LEASE} {BUILT}/limited soft")), "");
    run("hard").ends(1, &["could not make a sealed page (EFBIG", "`ulimit -f`"]);
    run("sandbox").ends(1, &["could not make a sealed page (EACCES", "must allow memfd_create"]);
}

#[test]
fn a_nic_without_its_node_is_not_blamed_on_a_module_that_is_loaded() {
    let hide = "for dir in /sys/{class,devices/virtual}/infiniband_verbs; do mount -t tmpfs none $dir; done";
    let ran = sh(&format!("unshare -m bash -ec '{hide}; cused run --uverbs rxe1 -- true'"));
    let ran = ran.ends(125, &["rxe1 has no uverbs node; it is being added or removed"]);
    assert!(!ran.stderr.contains("modprobe"));
}
