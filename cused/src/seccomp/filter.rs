//! The seccomp filter that `cused run` and the tasks of a Slurm step install themselves.

use std::os::fd::OwnedFd;

use anyhow::Result;
use launch::seccomp::{self, Action, Program, Rule};
use nix::errno::Errno;

use super::deny_list::{Denial, FORBIDDEN_CALLS, FORBIDDEN_USES, NAMESPACE_CALLS, NEW_LISTENER};
use super::fence;
use super::masks::Mask;
use crate::lease::IoctlSet;
use crate::lease::window::FencedCall;

/// 32-bit calls have other numbers, and would pass every rule.
const OTHER_ABIS: Action = Action::Refuse(Errno::ENOSYS);
const FORBID: Action = Action::Refuse(Errno::EPERM);

/// The parts of the deny list that a filter leaves out. The traps and the fence always stay.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowances {
    pub(crate) user_namespaces: bool,
    /// The calls that only a container is refused, such as `perf_event_open` and `move_pages`.
    pub(crate) host_calls: bool,
}

impl Allowances {
    fn refuses(self, call: libc::c_long) -> bool {
        match call {
            libc::SYS_clone3 => true,
            _ if NAMESPACE_CALLS.contains(&call) => !self.user_namespaces,
            _ => !self.host_calls,
        }
    }
}

pub(crate) fn ioctl_rule(numbers: IoctlSet, action: Action) -> Rule {
    let rule = Rule::new(libc::SYS_ioctl, action).masked(1, numbers.mask, numbers.value);
    if numbers.any_of == 0 { rule } else { rule.any_bit(1, numbers.any_of) }
}

/// Filters this thread and all that it starts. Gives the listener, unless `trapped` is empty.
pub(crate) fn install(trapped: &[IoctlSet]) -> Result<Option<OwnedFd>> {
    install_with(trapped, Allowances::default())
}

pub(crate) fn install_with(trapped: &[IoctlSet], allowed: Allowances) -> Result<Option<OwnedFd>> {
    seccomp::install(&rules(trapped, allowed), OTHER_ABIS)
}

/// The same filter, for another process to install.
pub(crate) fn compile(trapped: &[IoctlSet], allowed: Allowances) -> Program {
    Program::new(&rules(trapped, allowed), OTHER_ABIS)
}

/// As [`compile`], for the ioctls as a lease's record has them.
pub(crate) fn compile_masks(trapped: &[Mask], allowed: Allowances) -> Program {
    compile(&Vec::from_iter(trapped.iter().map(ioctls_in)), allowed)
}

/// A filter that refuses nothing, and only takes over the notifications of a restored profile.
pub(crate) fn compile_listener<'a>(trapped: impl Iterator<Item = &'a Mask>) -> Program {
    let traps = trapped.map(|mask| ioctl_rule(ioctls_in(mask), Action::Notify));
    let fence = FencedCall::ALL.into_iter().flat_map(fence_rules);
    Program::new(&Vec::from_iter(traps.chain(fence)), Action::Allow)
}

fn ioctls_in(&Mask(mask, value): &Mask) -> IoctlSet {
    IoctlSet { mask, value, any_of: 0 }
}

fn rules(trapped: &[IoctlSet], allowed: Allowances) -> Vec<Rule> {
    let refuse = |denial: &Denial| {
        let rule = Rule::new(denial.call.1, Action::Refuse(denial.errno));
        match denial.argument {
            Some((index, Mask(bits, value))) => rule.masked(index.into(), bits, value),
            None => rule,
        }
    };
    let own_listener = Rule::new(libc::SYS_seccomp, FORBID).any_bit(1, NEW_LISTENER.0);
    let traps = trapped.iter().map(|&numbers| ioctl_rule(numbers, Action::Notify));
    // Without a worker, nothing would answer the fence.
    let fenced = FencedCall::ALL.into_iter().filter(|_| !trapped.is_empty());
    let calls = FORBIDDEN_CALLS.iter().filter(|call| allowed.refuses(call.1));
    traps
        .chain(fenced.flat_map(fence_rules))
        .chain([sysfsd::refuse_rdma_netlink(), own_listener])
        .chain(FORBIDDEN_USES.iter().filter(|it| allowed.refuses(it.call.1)).map(refuse))
        .chain(calls.map(|call| Rule::new(call.1, FORBID)))
        .collect()
}

fn fence_rules(call: FencedCall) -> impl Iterator<Item = Rule> {
    let trap = move |case: fence::Case| {
        case.iter().fold(Rule::new(call.number(), Action::Notify), |rule, test| {
            let (mask, value) = test.known_bits();
            rule.masked_long(test.index as usize, mask, value)
        })
    };
    // The last rule spares a frequent call all the later ones.
    fence::cases(call)
        .trapped
        .into_iter()
        .map(trap)
        .chain([Rule::new(call.number(), Action::Allow)])
}
