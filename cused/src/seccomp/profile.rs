//! The seccomp profile for a runtime's containers: making it, and checking that a container has it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use service::config::Config;

use super::deny_list::{FORBIDDEN_CALLS, FORBIDDEN_USES, NEW_LISTENER};
use super::document::{ALLOW, Profile, Rule, Test, lets_run};
use super::masks::Mask;
use super::merge;
use crate::lease::IoctlSet;

/// Where runtimes hand over listeners, in the run directory.
pub(crate) const SOCKET: &str = "seccomp.sock";

const LISTENER: &str = "listenerPath";
/// Runtimes' own profiles allow this call to a container with `CAP_SYS_PTRACE`.
const GETFD: &str = "pidfd_getfd";

/// The ioctls that a profile must keep from the drivers.
#[derive(Clone, Default)]
pub(crate) struct Traps {
    stopped: Vec<Mask>,
    /// Those of them that a worker may allow.
    pub(crate) notified: Vec<Mask>,
}

impl Traps {
    /// Traps `ioctls`, and also stops those in `more`.
    pub(crate) fn new(ioctls: &[IoctlSet], mut more: BTreeSet<Mask>) -> Self {
        let mut stopped = Mask::of_ioctls(ioctls);
        more.retain(|mask| !stopped.iter().any(|it| it.contains(*mask)));
        stopped.extend(more);
        Self { stopped, notified: Mask::of_ioctls(ioctls.iter().filter(|it| it.any_of == 0)) }
    }
}

/// The profile into which gpugate's rules go.
pub(crate) struct Base {
    name: String,
    profile: Profile,
}

impl Base {
    /// Without a file, the base is the deny list of `cused run`.
    pub(crate) fn read(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            return Ok(Self { name: "the built-in deny list".to_owned(), profile: deny_list() });
        };
        let name = file.display().to_string();
        let read = || Profile::parse(&topology::read_text(file)?);
        Ok(Self { profile: read().with_context(|| name.clone())?, name })
    }

    /// A container's own profile. One that has none may make any call.
    pub(crate) fn of_container(profile: Option<&Profile>) -> Self {
        let unconfined = || Profile::with_rules(Vec::new());
        let profile = profile.cloned().unwrap_or_else(unconfined);
        Self { name: "the container's seccomp profile".to_owned(), profile }
    }

    /// The base with gpugate's rules. `caps` are the Linux capabilities whose rules are kept.
    pub(crate) fn merge(&self, config: &Config, traps: &Traps, caps: &[String]) -> Result<Profile> {
        let spell = |name: &str| format!("CAP_{}", name.to_uppercase().trim_start_matches("CAP_"));
        let caps: Vec<String> =
            caps.iter().map(String::as_str).chain(["SYS_CHROOT"]).map(spell).collect();
        let mut profile =
            merge::merge(self.profile.clone(), &caps, &traps.stopped, &traps.notified)
                .with_context(|| self.name.clone())?;
        let socket = config.run_dir.join(SOCKET);
        profile.rest.insert(LISTENER.to_owned(), socket.to_string_lossy().into());
        Ok(profile)
    }
}

/// The deny list, as a runtime's profile.
pub(super) fn deny_list() -> Profile {
    let names = FORBIDDEN_CALLS.iter().map(|call| call.name().to_owned());
    let names = names.filter(|name| name != GETFD).collect();
    let uses = FORBIDDEN_USES.iter().map(|denial| {
        let tests = denial.argument.map(|(index, mask)| Test::masked(index.into(), mask));
        Rule::refuse(denial.call.name(), denial.errno, Vec::from_iter(tests))
    });
    let calls = Rule { names, ..Rule::refuse("", Errno::EPERM, Vec::new()) };
    let mut getfd = Rule::refuse(GETFD, Errno::EPERM, Vec::new());
    getfd.excludes.caps.push("CAP_SYS_PTRACE".to_owned());
    Profile::with_rules([calls, getfd].into_iter().chain(uses).collect())
}

impl Profile {
    /// A profile that allows whatever the rules leave out.
    fn with_rules(syscalls: Vec<Rule>) -> Self {
        Self { default_action: ALLOW.to_owned(), rest: Default::default(), syscalls }
    }

    pub(crate) fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    /// Whether a runtime sends this profile's listeners to cused.
    pub(crate) fn notifies_cused(&self, config: &Config) -> bool {
        let path = self.rest.get(LISTENER).and_then(|path| path.as_str());
        path.is_some_and(|path| Path::new(path) == config.run_dir.join(SOCKET))
    }

    /// Fails unless a container under this profile can make none of these ioctls unseen, now or later.
    pub(crate) fn check(&self, trapped: &[Mask]) -> Result<()> {
        for &mask in trapped {
            ensure!(self.stops("ioctl", mask), "it does not trap the ioctl {:#x}", mask.1);
        }
        ensure!(self.stops("seccomp", NEW_LISTENER), "it allows a listener of the container's own");
        Ok(())
    }

    /// Whether no call with its second argument in `mask` may run.
    fn stops(&self, call: &str, mask: Mask) -> bool {
        let rules = || self.syscalls.iter().filter(|rule| rule.is_for(call));
        let may_match = |rule: &Rule| match rule.test_of(1) {
            Ok(Some(test)) => {
                test.masks().map_or(true, |all| all.iter().any(|it| it.overlaps(mask)))
            }
            _ => true,
        };
        let mut left = vec![mask];
        for rule in rules().filter(|rule| !lets_run(&rule.action)) {
            let sure = match &rule.args[..] {
                [] => Some(Mask::ALL),
                [test] if test.index == 1 => test.sure_mask(),
                _ => None,
            };
            let Some(sure) = sure else { continue };
            left = left.into_iter().flat_map(|mask| mask.without(sure)).collect();
        }
        !rules().any(|rule| lets_run(&rule.action) && may_match(rule))
            && (left.is_empty() || !lets_run(&self.default_action))
    }
}
