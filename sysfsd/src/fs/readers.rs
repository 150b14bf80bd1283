//! The nodes, variables and seccomp rule that libibverbs, libudev and hwloc need to believe a view.

use std::process::Command;

use launch::seccomp::{Action, Rule};
use nix::errno::Errno;
use nix::libc;
use topology::{Content, Tree};

/// libibverbs asks netlink for the host's devices, and reads sysfs only if that fails.
pub fn refuse_rdma_netlink() -> Rule {
    Rule::new(libc::SYS_socket, Action::Refuse(Errno::EPROTONOSUPPORT))
        .equal(0, libc::AF_NETLINK.cast_unsigned())
        .equal(2, libc::NETLINK_RDMA.cast_unsigned())
}

/// libudev ignores a `/sys` that is not the kernel's.
const ALWAYS: &[(&str, &str)] = &[("SYSTEMD_DEVICE_VERIFY_SYSFS", "0")];

/// hwloc would mix this host's CPUID into another machine, cut it down to this host's cpuset, and
/// bind threads to CPUs that are not there.
const FOR_ANOTHER_MACHINE: &[(&str, &str)] =
    &[("HWLOC_COMPONENTS", "-x86"), ("HWLOC_ALLOW", "all"), ("HWLOC_THISSYSTEM", "0")];

pub(crate) fn environment(
    is_this_host: bool,
) -> impl Iterator<Item = (&'static str, &'static str)> {
    ALWAYS.iter().chain(if is_this_host { &[] } else { FOR_ANOTHER_MACHINE }).copied()
}

/// Leaves alone what the user has set.
pub(crate) fn set_environment(command: &mut Command, is_this_host: bool) {
    command.envs(environment(is_this_host).filter(|(name, _)| std::env::var_os(name).is_none()));
}

/// The names in `/dev/infiniband` of the view's devices.
pub fn node_names(tree: &Tree) -> Vec<String> {
    let classes = ["class/infiniband_verbs", "class/infiniband_mad", "class/misc"];
    let devices = classes.into_iter().flat_map(|class| tree.entries(class));
    devices
        .filter(|entry| matches!(entry.content, Content::Link(_)))
        .map(|entry| entry.name.clone())
        .collect()
}
