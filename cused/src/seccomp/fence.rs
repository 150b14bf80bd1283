//! The fence: the uses of each call that are trapped, for the worker to keep from the window.

use anyhow::Result;
use nix::errno::Errno;

use super::document::{ALLOW, ARCH, NOTIFY, Profile, Rule, Test, lets_run};
use crate::lease::window::{self, FencedCall, TAG, TOP_BIT};

/// The uses of a call whose arguments pass all of these tests.
pub(super) type Case = Vec<Test>;

/// Every use of a call is in a case of exactly one of these lists. An allow list must name the
/// free ones too, as a rule can test each argument only once.
pub(super) struct Cases {
    pub(super) trapped: Vec<Case>,
    pub(super) free: Vec<Case>,
}

fn bits(of: u64) -> impl Iterator<Item = u64> + Clone {
    (0..u64::BITS).map(|at| 1 << at).filter(move |bit| of & bit != 0)
}

pub(super) fn cases(call: FencedCall) -> Cases {
    let end = window::FENCE_END;
    let (low, high) = (|index| Test::below(index, end), |index| Test::at_least(index, end));
    let (set, clear) =
        (|index, bit| Test::bits(index, bit, bit), |index, bit| Test::bits(index, bit, 0));
    let flag = |bit: libc::c_int| u64::from(bit.cast_unsigned());
    // An address with any of these is above the window, whatever its tag.
    let above = !TAG & !(end - 1);
    let (trapped, free) = match call {
        FencedCall::Mmap => {
            let fixed = flag(libc::MAP_FIXED);
            (vec![vec![low(0), set(3, fixed)]], vec![vec![high(0)], vec![low(0), clear(3, fixed)]])
        }
        FencedCall::Munmap => {
            (vec![vec![clear(0, above)]], bits(above).map(|bit| vec![set(0, bit)]).collect())
        }
        FencedCall::Mremap => {
            let fixed = flag(libc::MREMAP_FIXED);
            let trapped = vec![
                vec![clear(0, above)],
                vec![set(0, TOP_BIT)],
                vec![Test::at_least(2, TOP_BIT)],
                vec![set(3, fixed), low(4)],
            ];
            let free = bits(above).flat_map(|bit| {
                let old = [Test::bits(0, TOP_BIT | bit, bit), clear(2, TOP_BIT)];
                [vec![clear(3, fixed)], vec![set(3, fixed), high(4)]]
                    .map(|new| [&old[..], &new].concat())
            });
            (trapped, free.collect())
        }
        FencedCall::Prctl => {
            let (int, option) = (u32::MAX.into(), flag(libc::PR_SET_MM));
            let differs = |bit| vec![Test::bits(0, bit, !option & bit)];
            (vec![vec![Test::bits(0, int, option)]], bits(int).map(differs).collect())
        }
        FencedCall::RemapFilePages => (vec![vec![low(0)]], vec![vec![high(0)]]),
        // A null address, the usual one, leaves the choice to the kernel.
        FencedCall::Shmat => {
            let trapped = bits(end - 1).map(|bit| vec![Test::bits(1, !(end - 1) | bit, bit)]);
            (trapped.collect(), vec![vec![clear(1, u64::MAX)], vec![high(1)]])
        }
    };
    Cases { trapped, free }
}

fn may_match(rule: &Rule, case: &Case) -> bool {
    let excludes =
        |test: &Test| matches!(rule.test_of(test.index), Ok(Some(own)) if own.excludes(test));
    !case.iter().any(excludes)
}

/// The rule for only these cases. `None` if both test one argument, which no rule can.
fn only_for(rule: &Rule, cases: &[Case]) -> Result<Option<Vec<Rule>>> {
    let mut rules = Vec::new();
    for case in cases.iter().filter(|case| may_match(rule, case)) {
        let mut narrowed = rule.clone();
        for test in case {
            if rule.test_of(test.index)?.is_some() {
                return Ok(None);
            }
            narrowed.args.push(test.clone());
        }
        rules.push(narrowed);
    }
    Ok(Some(rules))
}

/// The base's rules for one call, with the fence. `None` if they cannot be combined.
fn fenced(call: FencedCall, own: &[Rule], is_deny_list: bool) -> Result<Option<Vec<Rule>>> {
    let Cases { trapped, free } = cases(call);
    let meets_fence = |rule: &&Rule| trapped.iter().any(|case| may_match(rule, case));
    // The worker may let a trapped call run, so a use that the base might refuse is not trapped.
    let is_refused = own.iter().filter(meets_fence).any(|rule| !lets_run(&rule.action));
    let mut may_trap = is_deny_list;
    let mut rules = Vec::new();
    for rule in own {
        if lets_run(&rule.action) && meets_fence(&rule) {
            may_trap |= rule.args.is_empty();
            let Some(narrowed) = only_for(rule, &free)? else { return Ok(None) };
            rules.extend(narrowed.into_iter().filter(|it| !(is_deny_list && it.action == ALLOW)));
        } else {
            rules.push(rule.clone());
        }
    }
    if may_trap && !is_refused {
        rules.extend(trapped.into_iter().map(|case| Rule::new(call.name(), NOTIFY, case)));
    } else if is_deny_list && !own.iter().any(|it| it.args.is_empty() && !lets_run(&it.action)) {
        rules.extend(trapped.into_iter().map(|case| Rule::refuse(call.name(), Errno::EPERM, case)));
    }
    Ok(Some(rules))
}

impl Profile {
    /// Adds the fence, unless a rule's own conditions are in the way. Gives that rule's call.
    pub(super) fn add_fence(&mut self) -> Result<Option<&'static str>> {
        let mut added = Vec::new();
        for call in FencedCall::ALL {
            let own = self.syscalls.iter().filter(|rule| rule.is_for(call.name()));
            let own = own.map(|rule| Rule { names: vec![call.name().to_owned()], ..rule.clone() });
            match fenced(call, &Vec::from_iter(own), lets_run(&self.default_action))? {
                Some(rules) => added.extend(rules),
                None => return Ok(Some(call.name())),
            }
        }
        for rule in &mut self.syscalls {
            rule.names.retain(|name| FencedCall::ALL.iter().all(|call| call.name() != name));
        }
        self.syscalls.retain(|rule| !rule.names.is_empty());
        self.syscalls.extend(added);
        Ok(None)
    }

    /// Whether no use of a call that the fence traps can run unseen under this profile.
    pub(crate) fn has_fence(&self) -> bool {
        let stops = |call: FencedCall, case: &Case| {
            let rules = || self.syscalls.iter().filter(|rule| rule.is_for(call.name()));
            let covers = |rule: &Rule| rule.args.iter().all(|test| case.contains(test));
            !rules().any(|rule| lets_run(&rule.action) && may_match(rule, case))
                && (!lets_run(&self.default_action)
                    || rules().any(|rule| !lets_run(&rule.action) && covers(rule)))
        };
        // A 32-bit ABI has other calls that map memory.
        let others = self.rest.get("architectures").and_then(|all| all.as_array());
        others.is_none_or(|all| all.iter().all(|arch| arch == ARCH.0))
            && FencedCall::ALL
                .into_iter()
                .all(|call| cases(call).trapped.iter().all(|case| stops(call, case)))
    }

    /// An allow list does not count, as libseccomp before 2.5.6 drops the rule for `mseal`.
    pub(crate) fn surely_allows_mseal(&self) -> bool {
        lets_run(&self.default_action) && !self.syscalls.iter().any(|rule| rule.is_for("mseal"))
    }
}
