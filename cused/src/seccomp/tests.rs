//! The merged profile against a model of libseccomp. Real runtimes run it in the guest.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use serde_json::json;
use service::config::Config;

use super::document::{self, ALLOW, NOTIFY, Rule, Test, lets_run};
use super::fence::{self, Cases};
use super::profile::deny_list;
use super::{Mask, Profile};
use crate::daemon::make_profile as make;
use crate::families::{self, TableOptions};
use crate::lease::window::{self, FencedCall};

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
    actions_for(profile, call, &arguments.map(u64::from))
}

fn actions_for<'a>(profile: &'a Profile, call: &str, arguments: &[u64]) -> BTreeSet<&'a str> {
    let matches = |rule: &&Rule| {
        let passes = |test: &Test| {
            test.passes(arguments.get(test.index as usize).copied().unwrap_or(0)).unwrap()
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

/// Addresses, lengths and flags on both sides of each of the fence's tests.
fn uses_of_fenced_calls() -> impl Iterator<Item = (FencedCall, [u64; 6])> {
    let Range { start, end } = window::bounds();
    let low = [0, 1, 2, 3, 15, 0x10, 0x23, 0x2000, 0x4000, 0x1_0000_0023, start, end - 1, end];
    let high = [1 << 40, 1 << 55, 1 << 56 | start, 1 << 57 | end, 1 << 63 | 1 << 40, u64::MAX];
    let mut values = [&low[..], &high].concat();
    if end != window::FENCE_END {
        values.extend([window::FENCE_END - 1, window::FENCE_END]);
    }
    let mut seed = 1_u64;
    let mut pick = move || {
        seed = seed.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        values[(seed >> 33) as usize % values.len()]
    };
    FencedCall::ALL.into_iter().cycle().take(6000).map(move |call| (call, [(); 6].map(|()| pick())))
}

/// No threat runs unseen, nothing new runs, and what is not trapped is as in the base.
fn assert_fenced(base: &Profile, profile: &Profile) {
    assert!(profile.has_fence());
    for (call, arguments) in uses_of_fenced_calls() {
        let [before, now] = [base, profile].map(|it| actions_for(it, call.name(), &arguments));
        let passes = |test: &Test| test.passes(arguments[test.index as usize]).unwrap();
        let Cases { trapped, free } = fence::cases(call);
        let [is_trapped, is_free] =
            [trapped, free].map(|all| all.iter().any(|case| case.iter().all(passes)));
        assert_ne!(is_trapped, is_free, "{call:?} {arguments:x?}");
        assert!(is_trapped || !call.threatens(arguments), "{call:?} {arguments:x?}");
        let is_right = match is_trapped {
            true => {
                now.iter().all(|&it| !lets_run(it) && (it != NOTIFY || before == [ALLOW].into()))
            }
            false => now == before,
        };
        assert!(is_right, "{call:?} {arguments:x?}: {before:?}, and now {now:?}");
    }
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
    assert_fenced(base, profile);
    let changed =
        [&["ioctl", "socket", "seccomp", "mseal"][..], &FencedCall::ALL.map(FencedCall::name)]
            .concat();
    for call in others.filter(|call| !changed.contains(&call.as_str())) {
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
    assert!(!profile.has_fence() && profile.surely_allows_mseal());
}

#[test]
fn the_fence_keeps_a_bases_conditions_on_its_calls() {
    let test = |index, value: u64, op| json!([{ "index": index, "value": value, "op": op }]);
    let rule = |name, action, args| json!({ "names": [name], "action": action, "args": args });
    let (no_exec, set_name) = (test(2, 4, "SCMP_CMP_MASKED_EQ"), test(0, 15, "SCMP_CMP_EQ"));
    let always = json!([]);
    let plain = json!({ "names": ["ioctl", "socket", "seccomp", "munmap"], "action": ALLOW });
    for (default, action) in
        [("SCMP_ACT_ERRNO", ALLOW), (ALLOW, "SCMP_ACT_ERRNO"), (ALLOW, "SCMP_ACT_LOG")]
    {
        let rules = [
            &plain,
            &rule("mmap", action, &no_exec),
            &rule("prctl", action, &set_name),
            &rule("shmat", action, &always),
        ];
        let base = json!({ "defaultAction": default, "syscalls": rules });
        let (base, profile) = (Profile::parse(&base.to_string()).unwrap(), merged(&base).unwrap());
        // A use that is only logged counts as allowed.
        let logged = base.syscalls.iter().any(|rule| rule.action == "SCMP_ACT_LOG");
        if logged { assert!(profile.has_fence()) } else { assert_fenced(&base, &profile) }
    }

    // No rule can test one argument twice. Such a base keeps working, with mseal.
    let not_null = test(0, 0, "SCMP_CMP_NE");
    let base = json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": [plain, rule("mmap", ALLOW, &not_null)] });
    let profile = merged(&base).unwrap();
    assert!(!profile.has_fence() && may_run(&profile, "mmap", [1, 0, 0]));
}

#[test]
fn a_fence_with_a_gap_does_not_count() {
    let podmans = serde_json::from_str(&std::fs::read_to_string(PODMAN).unwrap()).unwrap();
    let built_in = Profile::parse(&make(&Config::default(), None, &[]).unwrap()).unwrap();
    for profile in [&merged(&podmans).unwrap(), &built_in] {
        for call in FencedCall::ALL {
            let mut cancelled = profile.clone();
            cancelled.syscalls.push(Rule::new(call.name(), ALLOW, Vec::new()));
            assert!(!cancelled.has_fence(), "{call:?}");
        }
        let mut wider = profile.clone();
        wider.rest.insert(
            "architectures".to_owned(),
            [document::ARCH.0, "SCMP_ARCH_X86"].as_slice().into(),
        );
        assert!(!wider.has_fence());
    }
    let is_of_fence = |rule: &Rule| FencedCall::ALL.iter().any(|call| rule.is_for(call.name()));
    for index in (0..built_in.syscalls.len()).filter(|&at| is_of_fence(&built_in.syscalls[at])) {
        let mut shorter = built_in.clone();
        shorter.syscalls.remove(index);
        assert!(!shorter.has_fence(), "{:?}", built_in.syscalls[index]);
    }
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
