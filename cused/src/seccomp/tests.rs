//! The merged profile against a model of libseccomp. Real runtimes run it in the guest.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use service::config::Config;

use super::document::{self, ALLOW, NOTIFY, Rule, Test, lets_run};
use super::profile::deny_list;
use super::{Mask, Profile};
use crate::daemon::make_profile as make;
use crate::families::{self, TableOptions};

const PODMAN: &str = "/usr/share/containers/seccomp.json";
const CHROOT: &str = "CAP_SYS_CHROOT";

fn merged(base: &serde_json::Value) -> Result<Profile> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, base.to_string()).unwrap();
    Profile::parse(&make(&Config::default(), Some(file.path()), &[])?)
}

fn all_trapped() -> Vec<Mask> {
    Mask::of_ioctls(
        &families::ioctls_of_every_driver(&TableOptions::of(&Config::default())).unwrap(),
    )
}

/// The action of each rule that matches, or else the default.
fn actions<'a>(profile: &'a Profile, call: &str, arguments: [u32; 3]) -> BTreeSet<&'a str> {
    let matches = |rule: &&Rule| {
        let passes = |test: &Test| {
            test.passes(arguments.get(test.index as usize).copied().unwrap_or(0).into()).unwrap()
        };
        rule.is_for(call) && rule.args.iter().all(passes)
    };
    let found = profile.syscalls.iter().filter(matches).map(|rule| rule.action.as_str());
    Some(BTreeSet::from_iter(found))
        .filter(|found| !found.is_empty())
        .unwrap_or(BTreeSet::from([profile.default_action.as_str()]))
}

fn may_run(profile: &Profile, call: &str, arguments: [u32; 3]) -> bool {
    actions(profile, call, arguments).iter().any(|&it| lets_run(it) || it == NOTIFY)
}

fn assert_sound(base: &Profile, profile: &Profile) {
    let trapped = all_trapped();
    profile.check(&trapped).unwrap();
    let edges =
        trapped.iter().flat_map(|mask| [mask.1, mask.1 | !mask.0, mask.1 | 0x5400 & !mask.0]);
    let spread = (0..2_000_u32).map(|n| n.wrapping_mul(0x9e37_79b9));
    for number in edges.chain(spread).chain(0x5400..0x5460) {
        let found = actions(profile, "ioctl", [0, number, 0]);
        assert_eq!(found.len(), 1, "rules for the ioctl {number:#x} overlap");
        let is_trapped = trapped.iter().any(|mask| mask.contains(Mask::exactly(number)));
        assert!(!(is_trapped && found.contains(ALLOW)), "{number:#x}");
        assert!(
            may_run(base, "ioctl", [0, number, 0]) || !may_run(profile, "ioctl", [0, number, 0])
        );
    }
    for (family, protocol) in (0..48).flat_map(|family| (0..32).map(move |it| (family, it))) {
        let expected =
            may_run(base, "socket", [family, 1, protocol]) && (family, protocol) != (16, 20);
        assert_eq!(
            may_run(profile, "socket", [family, 1, protocol]),
            expected,
            "{family} {protocol}"
        );
    }
    for flags in 0..64 {
        assert_eq!(may_run(profile, "seccomp", [1, flags, 0]), flags & 8 == 0);
    }
    let others = base.syscalls.iter().chain(&profile.syscalls).flat_map(|rule| &rule.names);
    assert!(may_run(profile, "mseal", [0; 3]));
    for call in
        others.filter(|call| !["ioctl", "socket", "seccomp", "mseal"].contains(&call.as_str()))
    {
        assert_eq!(actions(profile, call, [0; 3]), actions(base, call, [0; 3]), "{call}");
    }
}

#[test]
fn podmans_profile_allows_nothing_new_and_keeps_ordinary_ioctls() {
    let text = std::fs::read_to_string(PODMAN).expect("run tests/install-tools");
    let mut base = Profile::parse(&text).unwrap();
    assert!(base.check(&all_trapped()).is_err());
    let profile = merged(&serde_json::from_str(&text).unwrap()).unwrap();
    base.syscalls.retain(|rule| {
        let arches = &rule.includes.arches;
        (arches.is_empty() || arches.iter().any(|arch| document::ARCH.1.contains(&arch.as_str())))
            && rule.includes.caps.iter().all(|cap| cap == CHROOT)
            && rule.excludes.caps.iter().all(|cap| cap != CHROOT)
    });
    assert_sound(&base, &profile);
    assert!(!may_run(&profile, "init_module", [0; 3]) && may_run(&profile, "chroot", [0; 3]));
    // TCGETS, TCGETS2, TIOCGWINSZ, FIONREAD, FIOCLEX, TIOCGPTN, SIOCGIFCONF, SIOCETHTOOL, FICLONE
    for number in
        [0x5401, 0x802c_542a, 0x5413, 0x541b, 0x5451, 0x8004_5430, 0x8912, 0x8946, 0x4004_9409]
    {
        assert_eq!(actions(&profile, "ioctl", [0, number, 0]), [ALLOW].into(), "{number:#x}");
    }
    // The verbs ioctl, NV_ESC_RM_CONTROL and UVM_INITIALIZE
    for number in [0xc018_1b01, 0xc020_462a, 0x3000_0001] {
        assert_eq!(actions(&profile, "ioctl", [0, number, 0]), [NOTIFY].into(), "{number:#x}");
    }
}

#[test]
fn a_base_keeps_its_own_conditions() {
    let unless = |index, value| json!([{ "index": index, "value": value, "op": "SCMP_CMP_NE" }]);
    let base = json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [
            { "names": ["read", "seccomp"], "action": ALLOW, "args": null },
            { "names": ["socket"], "action": ALLOW, "args": unless(0, 40) },
            { "names": ["ioctl"], "action": ALLOW, "args": [{ "index": 1, "value": 0x5400, "valueTwo": 0x4400, "op": "SCMP_CMP_MASKED_EQ" }] },
        ],
    });
    let inspected = json!({ "info": { "runtimeSpec": { "linux": { "seccomp": base } } } });
    assert_sound(&Profile::parse(&base.to_string()).unwrap(), &merged(&inspected).unwrap());
}

#[test]
fn the_built_in_deny_list_traps_exactly() {
    let profile = Profile::parse(&make(&Config::default(), None, &[]).unwrap()).unwrap();
    assert_sound(&deny_list(), &profile);
    let without = |call: &str| {
        let syscalls = profile.syscalls.iter().filter(|rule| !rule.is_for(call)).cloned().collect();
        Profile { syscalls, ..profile.clone() }.check(&all_trapped()).unwrap_err().to_string()
    };
    assert!(without("ioctl").contains("does not trap") && without("seccomp").contains("listener"));

    let mut cancelled = profile.clone();
    cancelled.syscalls.push(Rule::new("ioctl", ALLOW, Vec::new()));
    assert!(cancelled.check(&all_trapped()).is_err());
}

/// Operators keep copies of it, and a table must not outdate those.
#[test]
fn the_first_releases_profile_serves_every_built_in_driver() {
    let profile = Profile::parse(include_str!("../../tests/samples/seccomp-v1.json")).unwrap();
    profile.check(&all_trapped()).unwrap();
}

#[test]
fn a_base_that_cannot_be_merged_is_refused_with_its_cause() {
    let with = |rule| json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": [rule] });
    let below = json!([{ "index": 1, "value": 9, "op": "SCMP_CMP_LT" }]);
    for (base, cause) in [
        (
            json!({ "syscalls": [] }),
            "not a seccomp profile: missing field `defaultAction` at line 1",
        ),
        (with(json!({ "names": ["read"], "action": ALLOW })), "allows no device's ioctl"),
        (with(json!({ "names": ["mount"], "action": NOTIFY })), "has a listener already"),
        (with(json!({ "names": ["ioctl"], "action": ALLOW, "args": below })), "SCMP_CMP_LT"),
    ] {
        let error = format!("{:#}", merged(&base).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
