//! The seccomp profile for a runtime's containers: making it, and knowing it again.

mod cubes;
mod document;
mod merge;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use capabilities::Driver;
use capabilities::nvidia::{Abi, Numbers};
use clap::Args;
use nix::errno::Errno;
use service::config::{Config, ConfigOption};

pub(crate) use self::cubes::Cube;
pub(crate) use self::document::Profile;
use self::document::{ALLOW, Rule, Test, lets_run};
use crate::container::FORBIDDEN;
use crate::nvidia::TableOptions;

/// Where runtimes hand over listeners, in the run directory.
pub(crate) const SOCKET: &str = "seccomp.sock";
#[allow(clippy::cast_possible_truncation, reason = "the flags are an int")]
const NEW_LISTENER: Cube = {
    let flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    Cube(flag, flag)
};

#[derive(Args)]
pub(crate) struct Options {
    /// A runtime's default profile, or a container's config.json or `crictl inspect` that holds it. Without one, the configuration's seccomp_base, or else a short deny list
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Keep the base's rules for containers with this Linux capability, such as SYS_PTRACE; may be repeated. SYS_CHROOT is assumed
    #[arg(long, value_name = "NAME")]
    cap: Vec<String>,
    #[command(flatten)]
    config: ConfigOption,
}

pub(crate) fn print(options: &Options) -> Result<u8> {
    let config = options.config.load()?;
    let base = options.base.as_deref().or(config.cused.seccomp_base.as_deref());
    Ok(std::io::stdout().write_all(make(&config, base, &options.cap)?.as_bytes()).map(|()| 0)?)
}

fn cubes(numbers: impl Iterator<Item = Numbers>) -> Vec<Cube> {
    let split = |Numbers { mask, value, any_of, .. }| {
        let bits = (0..u32::BITS).map(|at| 1 << at).filter(move |bit| any_of & bit != 0);
        bits.chain((any_of == 0).then_some(0)).map(move |bit| Cube(mask | bit, value | bit))
    };
    let verbs = Driver::Verbs.ioctls().iter().map(|&number| Cube::exactly(number));
    let all: BTreeSet<Cube> = numbers.flat_map(split).chain(verbs).collect();
    let is_within_another = |cube: &Cube| all.iter().any(|it| it != cube && it.holds(*cube));
    all.iter().copied().filter(|cube| !is_within_another(cube)).collect()
}

/// The ioctls that these of NVIDIA's drivers, or a NIC's, act on.
pub(crate) fn trapped<'a>(drivers: impl Iterator<Item = &'a Abi>) -> Vec<Cube> {
    cubes(drivers.flat_map(Abi::trapped))
}

/// It is for every driver that has a table, so that a driver's upgrade does not outdate it.
pub(crate) fn make(config: &Config, base: Option<&Path>, caps: &[String]) -> Result<String> {
    Base::read(base)?.merge(config, &TableOptions::of(config).all()?, BTreeSet::new(), caps)
}

/// The profile into which gpugate's rules go.
pub(crate) struct Base {
    name: String,
    profile: Profile,
}

impl Base {
    /// Without a file it is the short deny list.
    pub(crate) fn read(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            return Ok(Self { name: "the built-in deny list".to_owned(), profile: deny_list() });
        };
        let name = file.display().to_string();
        let read = || Profile::parse(&topology::read_text(file)?);
        Ok(Self { profile: read().with_context(|| name.clone())?, name })
    }

    /// The profile's text for these drivers. It also stops the ioctls in `more`.
    pub(crate) fn merge(
        &self,
        config: &Config,
        drivers: &[Abi],
        mut more: BTreeSet<Cube>,
        caps: &[String],
    ) -> Result<String> {
        let numbers = || drivers.iter().flat_map(Abi::trapped);
        let mut trapped = cubes(numbers());
        let notified = cubes(numbers().filter(|it| it.any_of == 0));
        more.retain(|cube| !trapped.iter().any(|it| it.holds(*cube)));
        trapped.extend(more);
        let spell = |name: &str| format!("CAP_{}", name.to_uppercase().trim_start_matches("CAP_"));
        let caps: Vec<String> =
            caps.iter().map(String::as_str).chain(["SYS_CHROOT"]).map(spell).collect();
        let mut profile = merge::merge(self.profile.clone(), &caps, &trapped, &notified)
            .with_context(|| self.name.clone())?;
        let socket = config.run_dir.join(SOCKET);
        profile.rest.insert("listenerPath".to_owned(), socket.to_string_lossy().into());
        Ok(serde_json::to_string_pretty(&profile)? + "\n")
    }
}

/// What `cused run` refuses.
#[allow(clippy::cast_possible_truncation, reason = "these constants are ints to the kernel")]
fn deny_list() -> Profile {
    let forbid =
        |call, index, cube| Rule::refuse(call, Errno::EPERM, vec![Test::masked(index, cube)]);
    let user = libc::CLONE_NEWUSER.cast_unsigned();
    let names = FORBIDDEN.iter().map(|call| call.0.trim_start_matches("SYS_").to_owned()).collect();
    let syscalls = vec![
        Rule { names, ..Rule::refuse("", Errno::EPERM, Vec::new()) },
        forbid("ioctl", 1, Cube::exactly(libc::TIOCSTI as u32)),
        forbid("ioctl", 1, Cube::exactly(libc::TIOCLINUX as u32)),
        forbid("clone", 0, Cube(user, user)),
        forbid("socket", 0, Cube::exactly(libc::AF_VSOCK.cast_unsigned())),
        Rule::refuse("clone3", Errno::ENOSYS, Vec::new()),
    ];
    Profile { default_action: ALLOW.to_owned(), rest: Default::default(), syscalls }
}

impl Profile {
    /// Fails unless a container under it can make none of these ioctls unseen, now or later.
    pub(crate) fn check(&self, trapped: &[Cube]) -> Result<()> {
        for &cube in trapped {
            ensure!(self.stops("ioctl", cube), "it does not trap the ioctl {:#x}", cube.1);
        }
        ensure!(self.stops("seccomp", NEW_LISTENER), "it allows a listener of the container's own");
        Ok(())
    }

    /// Whether no call with its second argument in `cube` may run.
    fn stops(&self, call: &str, cube: Cube) -> bool {
        let rules = || self.syscalls.iter().filter(|rule| rule.is_for(call));
        let may_match = |rule: &Rule| match rule.test_of(1) {
            Ok(Some(test)) => test.cubes().map_or(true, |all| all.iter().any(|it| it.meets(cube))),
            _ => true,
        };
        let mut left = vec![cube];
        for rule in rules().filter(|rule| !lets_run(&rule.action)) {
            let sure = match &rule.args[..] {
                [] => Some(Cube::ALL),
                [test] if test.index == 1 => test.sure_cube(),
                _ => None,
            };
            let Some(sure) = sure else { continue };
            left = left.into_iter().flat_map(|cube| cube.without(sure)).collect();
        }
        !rules().any(|rule| lets_run(&rule.action) && may_match(rule))
            && (left.is_empty() || !lets_run(&self.default_action))
    }
}
