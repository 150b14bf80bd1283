//! No verdict rests on bytes that the caller can change.

use integration::sh;

use crate::{AS_NOBODY, BUILT, LEASE, assert_lines, public_copy};

/// The fields of `race.c`, by the options of a lease that denies them.
const RACES: [(&str, &[&str]); 3] = [
    ("--caps verbs-query", &["object", "method", "command"]),
    ("--privileged-uc", &["type", "command-type", "ex-command-type"]),
    ("--privileged-uc", &["pointer", "source-flag", "added-attribute"]),
];
/// Of each field, for over 50,000 with the preload and as many without.
const TRIES: u32 = 5_600;

/// For each field: its name, the tries made, those that reached the kernel, and how it ended.
fn race(runner: &str, mode: &str, tries: u32, fields: &[&str]) -> Vec<(String, u32, u32, String)> {
    let output = sh(&format!("{runner} {BUILT}/race {mode} {tries} {}", fields.join(" "))).ok();
    let parse = |line: &str| {
        let [name, tries, let_by, end] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        (name.into(), tries.parse().unwrap(), let_by.parse().unwrap(), end.into())
    };
    assert_eq!(output.lines().count(), fields.len(), "{output}");
    output.lines().map(parse).collect()
}

fn lease(options: &str) -> String {
    format!("cused run --uverbs rxe0 {options} --")
}

#[test]
fn every_race_is_won_on_the_bare_device_and_with_allow_unsealed() {
    for (options, fields) in RACES {
        let unsealed = lease(&format!("{options} --allow-unsealed"));
        for (runner, mode) in [("", "preload"), ("", "direct"), (&unsealed, "direct")] {
            for (name, _, _, end) in race(runner, mode, 1_000_000, fields) {
                assert_eq!(end, "through", "{name}, {mode}, in `{runner}`");
            }
        }
    }
}

#[test]
fn no_race_is_won_with_the_preload() {
    for (options, fields) in RACES {
        for (name, tries, let_by, end) in race(&lease(options), "preload", TRIES, fields) {
            assert_eq!((tries, &*end), (TRIES, "held"), "{name}");
            // Both values were seen, but for the one form that is never allowed.
            assert_eq!(let_by > 0, name != "added-attribute", "{name}");
            assert!(let_by < tries, "{name}");
        }
    }
}

#[test]
fn no_race_is_won_without_the_preload() {
    for (options, fields) in RACES.into_iter().chain([("", &["devx"][..])]) {
        for (name, tries, let_by, end) in race(&lease(options), "direct", TRIES, fields) {
            assert_eq!((tries, let_by, &*end), (TRIES, 0, "held"), "{name}");
        }
    }
}

/// The kernel itself stops this one, and sealing only the first attributes relies on that.
#[test]
fn a_sealed_attribute_cannot_be_overridden_by_a_second() {
    let ends = race(&lease("--caps verbs-query"), "direct", 2000, &["second-command"]);
    assert_eq!(ends, [("second-command".into(), 2000, 2000, "held".into())]);
}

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
    let bare = sh(&format!("{BUILT}/forge")).ok();
    assert_eq!(bare.matches(": ok\n").count(), 23, "{bare}");
    assert!(bare.contains("it could be changed: no\n"), "{bare}");
    let refuse = |line: &str| {
        if line.starts_with("genuine") { line.into() } else { line.replace(": ok", ": EPERM") }
    };
    let expected: String = bare.split_inclusive('\n').map(refuse).collect();
    assert_eq!(sh(&format!("{LEASE} {BUILT}/forge")).ends(0, &log).stdout, expected);
}

#[test]
fn the_preload_serves_threads_children_and_handlers_from_a_bounded_pool() {
    let crowd = public_copy(&format!("{BUILT}/crowd"));
    assert_lines(
        &sh(&format!("{LEASE} {AS_NOBODY} {crowd}")).ok(),
        &[
            "children that made verbs: 24",
            "at most 9 pages: yes",
            "pages after 600 kinds of request: 248",
            "a new kind then: EPERM",
        ],
    );
}

#[test]
fn a_worker_that_could_not_read_seals_is_not_started() {
    let without = "setpriv --bounding-set -checkpoint_restore";
    sh(&format!("{without} {LEASE} true"))
        .ends(125, &["CAP_CHECKPOINT_RESTORE", "--allow-unsealed"]);
    sh(&format!("{without} {} ibv_devinfo", lease("--allow-unsealed"))).ok();
}

#[test]
fn a_caller_that_is_killed_in_a_verb_is_no_denial() {
    let options = "--audit --trace /tmp/trace";
    let ran = sh(&format!("{} {BUILT}/killed 150; ! grep denied /tmp/trace", lease(options)));
    let ran = ran.ends(0, &["the command needed --caps verbs\n"]);
    assert!(!ran.stderr.contains("denied") && !ran.stderr.contains("no capability"), "{ran:?}");
}
