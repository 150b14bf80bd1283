//! No verdict rests on bytes that the caller can change.

use integration::guest::nic_lease;
use integration::sh;

use crate::{BUILT, LEASE};

#[test]
fn forged_pages_are_refused_and_the_log_says_why() {
    let log = [
        "denied CMD_ALLOC_PD on /dev/infiniband/uverbs0: its header could change after the check",
        "its mapping is private",
        "its mapping is not sealed with mseal",
        "its mapping is not of a memfd",
        "its memfd is not sealed",
        "it runs past the end of its sealed page",
        "its deciding attribute could change",
    ];
    // Only mseal holds a page on the bare device, and the kernel may lack it.
    let bare = sh(&format!("{BUILT}/forge unchanged")).ok();
    assert_eq!(bare.matches(": ok\n").count(), 25, "{bare}");
    let refuse = |line: &str| {
        if line.starts_with("genuine") { line.into() } else { line.replace(": ok", ": EPERM") }
    };
    let expected: String = bare.split_inclusive('\n').map(refuse).collect();
    for kernel in ["", &format!("{BUILT}/no_mseal")] {
        let leased = sh(&format!("{kernel} {LEASE} {BUILT}/forge")).ends(0, &log).stdout;
        assert_eq!(leased.replacen("it could be changed: no\n", "", 1), expected, "{kernel}");
        assert_ne!(leased, expected);
    }
}

#[test]
fn a_worker_that_could_not_read_seals_is_not_started() {
    let without = "setpriv --bounding-set -checkpoint_restore";
    sh(&format!("{without} {LEASE} true"))
        .ends(125, &["CAP_CHECKPOINT_RESTORE", "--allow-unsealed", "set cused.allow_unsealed"]);
    sh(&format!("{without} {} ibv_devinfo", nic_lease("--allow-unsealed"))).ok();
}

#[test]
fn a_caller_that_is_killed_in_a_verb_is_no_denial() {
    let options = "--audit --trace /tmp/trace";
    let ran = sh(&format!("{} {BUILT}/killed 150; ! grep denied /tmp/trace", nic_lease(options)));
    let ran = ran.ends(0, &["the command needed --caps verbs\n"]);
    assert!(!ran.stderr.contains("denied") && !ran.stderr.contains("no capability"), "{ran:?}");
}
