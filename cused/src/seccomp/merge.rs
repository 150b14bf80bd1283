//! Adding gpugate's rules to a profile, so that it allows nothing new but `mseal`.
//!
//! Where two of libseccomp's rules overlap, either may win; a plain allow always does. So what the
//! base allows of `ioctl`, `socket` and `seccomp` is cut up until nothing overlaps.

use std::cell::LazyCell;

use anyhow::{Result, ensure};
use nix::errno::Errno;

use super::deny_list::NEW_LISTENER;
use super::document::{ALLOW, ARCH, Conditions, NOTIFY, Profile, Rule, Test, lets_run};
use super::masks::Mask;

const NUMBER: Mask = Mask(0xff, 0);
const TYPE: Mask = Mask(0xff00, 0);
/// With less than 16 bytes.
const SMALL: Mask = Mask(0x3ff0 << 16, 0);

/// Ordinary ioctls that the coarse rules in `untrapped` would leave out.
const COMMON: [u32; 11] = [
    0x0000_0002, // FIGETBSZ
    0x802c_542a, // TCGETS2
    0x402c_542b, // TCSETS2
    0x402c_542c, // TCSETSW2
    0x402c_542d, // TCSETSF2
    0x401c_5820, // FS_IOC_FSSETXATTR
    0xc018_9436, // FIDEDUPERANGE
    0xc01c_1b01, // IB_USER_MAD_REGISTER_AGENT
    0x4004_1b02, // IB_USER_MAD_UNREGISTER_AGENT
    0x0000_1b03, // IB_USER_MAD_ENABLE_PKEY
    0xc028_1b04, // IB_USER_MAD_REGISTER_AGENT2
];

/// Nearly all numbers that are not trapped. All of them would take more rules than a filter holds.
fn untrapped(trapped: &[Mask]) -> Vec<Mask> {
    let (typed, of_any_type): (Vec<Mask>, Vec<Mask>) =
        trapped.iter().partition(|mask| mask.0 & TYPE.0 == TYPE.0);
    let is_free = |masks: &[Mask], part: Mask| !masks.iter().any(|mask| mask.overlaps(part));
    let types = Mask::cover(|kind| is_free(&typed, Mask(TYPE.0, kind << 8)));
    let is_always_free = |number| is_free(&of_any_type, Mask(NUMBER.0, number));
    let is_free_if_small = |number| is_free(&of_any_type, Mask(NUMBER.0 | SMALL.0, number));
    let of_any_size = Mask::cover(is_always_free);
    let small =
        Mask::cover_within(|it| is_free_if_small(it) && !is_always_free(it), is_free_if_small);
    let numbers: Vec<Mask> =
        small.iter().filter_map(|mask| mask.and(SMALL)).chain(of_any_size).collect();
    let all = types.iter().flat_map(|kind| numbers.iter().filter_map(|it| it.and(kind.shifted(8))));
    all.chain(COMMON.map(Mask::exactly).into_iter().filter(|&it| is_free(trapped, it))).collect()
}

/// What a rule matches of one argument.
fn masks_of(rule: &Rule, index: u32) -> Result<Vec<Mask>> {
    rule.test_of(index)?.map_or(Ok(vec![Mask::ALL]), Test::masks)
}

/// The rule, for only the values of an argument that are below `limit` and `wanted`.
fn narrow(rule: &Rule, index: u32, limit: u32, wanted: impl Fn(u32) -> bool) -> Result<Vec<Rule>> {
    let test = rule.test_of(index)?;
    let passes = |value: u32| test.map_or(Ok(true), |test| test.passes(value.into()));
    let passing = (0..limit).map(passes).collect::<Result<Vec<bool>>>()?;
    let masks = Mask::cover(|value| value < limit && passing[value as usize] && wanted(value));
    Ok(masks
        .iter()
        .map(|mask| rule.with(Test::whole(index, Mask(mask.0 | !0xff, mask.1))))
        .collect())
}

fn evaluate(conditions: &Conditions, caps: &[String]) -> [Option<bool>; 3] {
    let Conditions { arches, caps: wanted, min_kernel } = conditions;
    [
        (!arches.is_empty()).then(|| arches.iter().any(|arch| ARCH.1.contains(&arch.as_str()))),
        (!wanted.is_empty()).then(|| wanted.iter().all(|cap| caps.contains(cap))),
        min_kernel.as_deref().map(launch::kernel::is_at_least),
    ]
}

/// Whether a rule is for a container with these Linux capabilities, on this machine.
fn applies(rule: &Rule, caps: &[String]) -> bool {
    !evaluate(&rule.includes, caps).contains(&Some(false))
        && !evaluate(&rule.excludes, caps).contains(&Some(true))
        && !rule.excludes.caps.iter().any(|cap| caps.contains(cap))
}

/// `notified` are the trapped numbers that a worker may allow. The others need only fail.
pub(super) fn merge(
    mut profile: Profile,
    caps: &[String],
    trapped: &[Mask],
    notified: &[Mask],
) -> Result<Profile> {
    let (netlink, rdma) = (libc::AF_NETLINK.cast_unsigned(), libc::NETLINK_RDMA.cast_unsigned());
    let is_deny_list = lets_run(&profile.default_action);
    let untrapped = LazyCell::new(|| untrapped(trapped));
    let (mut rules, mut allowed) = (Vec::new(), Vec::new());
    let mut refused = Vec::new();
    for mut rule in std::mem::take(&mut profile.syscalls) {
        if !applies(&rule, caps) {
            continue;
        }
        ensure!(rule.action != NOTIFY, "it has a listener already; start from the runtime's own");
        (rule.includes, rule.excludes) = Default::default();
        rule.names.extend(rule.name.take());
        let only = |call: &str| {
            rule.is_for(call).then(|| Rule { names: vec![call.to_owned()], ..rule.clone() })
        };
        if !lets_run(&rule.action) {
            refused.extend(
                only("ioctl").map(|rule| masks_of(&rule, 1)).transpose()?.into_iter().flatten(),
            );
            rules.push(rule);
            continue;
        }
        if let Some(rule) = only("ioctl") {
            let own = masks_of(&rule, 1)?;
            let kept = own.iter().flat_map(|own| untrapped.iter().filter_map(|it| it.and(*own)));
            rules.extend(kept.map(|mask| rule.with(Test::masked(1, mask))));
            allowed
                .extend(own.into_iter().filter(|_| rule.args.iter().all(|test| test.index == 1)));
        }
        if let Some(rule) = only("socket") {
            rules.extend(narrow(&rule, 0, 256, |family| family != netlink)?);
            for rule in narrow(&rule, 0, 256, |family| family == netlink)? {
                rules.extend(narrow(&rule, 2, 32, |protocol| protocol != rdma)?);
            }
        }
        if let Some(rule) = only("seccomp") {
            rules.extend(narrow(&rule, 1, 256, |flags| flags & NEW_LISTENER.0 == 0)?);
        }
        rule.names.retain(|name| !["ioctl", "socket", "seccomp"].contains(&name.as_str()));
        rules.extend((!rule.names.is_empty()).then_some(rule));
    }

    for &mask in if is_deny_list { trapped } else { notified } {
        let mut left = vec![mask];
        for &refused in &refused {
            left = left.into_iter().flat_map(|mask| mask.without(refused)).collect();
        }
        if !is_deny_list {
            left = left
                .iter()
                .flat_map(|mask| allowed.iter().filter_map(|it| it.and(*mask)))
                .collect();
        }
        rules.extend(
            left.into_iter().map(|mask| Rule::new("ioctl", NOTIFY, vec![Test::masked(1, mask)])),
        );
    }
    ensure!(rules.iter().any(|rule| rule.action == NOTIFY), "it allows no device's ioctl");
    let socket =
        vec![Test::masked(0, Mask::exactly(netlink)), Test::masked(2, Mask::exactly(rdma))];
    rules.push(Rule::refuse("socket", Errno::EPROTONOSUPPORT, socket));
    // Under an allow list the default refuses it, and libseccomp takes no rule that says the same.
    if is_deny_list {
        rules.push(Rule::refuse("seccomp", Errno::EPERM, vec![Test::masked(1, NEW_LISTENER)]));
    } else if !rules.iter().any(|rule| rule.is_for("mseal")) {
        // The one addition: pages outside the window need it, and it only takes rights from its caller.
        rules.push(Rule::new("mseal", ALLOW, Vec::new()));
    }

    for rule in rules {
        if !profile.syscalls.contains(&rule) {
            profile.syscalls.push(rule);
        }
    }
    if let Some(call) = profile.add_fence()? {
        tracing::warn!(
            "the profile lacks the fence, as the base has a condition on an argument of {call}; \
             a NIC then needs Linux 6.10, and a runtime whose libseccomp knows mseal"
        );
    }
    // A 32-bit ioctl has other layouts, and each architecture would repeat every rule.
    profile.rest.remove("archMap");
    profile.rest.insert("architectures".to_owned(), [ARCH.0].as_slice().into());
    Ok(profile)
}
