//! No thread can change a verb between its check and its use.

use integration::guest::{
    AS_NOBODY, assert_cpus_run_at_once, assert_lines, nic_lease, public_copy,
};
use integration::sh;

/// Where the C programs of `suites/guest` are.
const BUILT: &str = env!("OUT_DIR");
const LEASE: &str = "cused run --uverbs uverbs0 --";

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

#[test]
fn every_race_is_won_on_the_bare_device_and_with_allow_unsealed() {
    assert_cpus_run_at_once();
    for (options, fields) in RACES {
        let unsealed = nic_lease(&format!("{options} --allow-unsealed"));
        for (runner, mode) in [("", "preload"), ("", "direct"), (&unsealed, "direct")] {
            for (name, _, _, end) in race(runner, mode, 1_000_000, fields) {
                assert_eq!(end, "through", "{name}, {mode}, in `{runner}`");
            }
        }
    }
}

#[test]
fn no_race_is_won_with_the_preload() {
    assert_cpus_run_at_once();
    for (options, fields) in RACES {
        for (name, tries, let_by, end) in race(&nic_lease(options), "preload", TRIES, fields) {
            assert_eq!((tries, &*end), (TRIES, "held"), "{name}");
            // Both values were seen, but for the one form that is never allowed.
            assert_eq!(let_by > 0, name != "added-attribute", "{name}");
            assert!(let_by < tries, "{name}");
        }
    }
}

#[test]
fn no_race_is_won_without_the_preload() {
    assert_cpus_run_at_once();
    for (options, fields) in RACES.into_iter().chain([("", &["devx"][..])]) {
        for (name, tries, let_by, end) in race(&nic_lease(options), "direct", TRIES, fields) {
            assert_eq!((tries, let_by, &*end), (TRIES, 0, "held"), "{name}");
        }
    }
}

/// The kernel itself stops this one, and sealing only the first attributes relies on that.
#[test]
fn a_sealed_attribute_cannot_be_overridden_by_a_second() {
    assert_cpus_run_at_once();
    let ends = race(&nic_lease("--caps verbs-query"), "direct", 2000, &["second-command"]);
    assert_eq!(ends, [("second-command".into(), 2000, 2000, "held".into())]);
}

#[test]
fn the_preload_serves_threads_children_and_handlers_from_a_bounded_pool() {
    assert_cpus_run_at_once();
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
