//! The device numbers of our nodes.
//!
//! A container whose worker has died may still open its old numbers, and must not find another
//! lease's device there.

use std::fs::{self, File};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};
use topology::DeviceNumber;

/// NVIDIA's libraries search `/proc/devices` by substring, so a name must never hold `nvidia`.
pub(super) const NAME_PREFIX: &str = "gpugate-";

/// Which numbers a lease's nodes get.
#[derive(Serialize, Deserialize)]
pub(crate) enum Numbering {
    /// The lowest minors that no other `cused run` has reserved.
    #[serde(skip)]
    Lowest(Reservations),
    /// Minors in turn, from this one.
    From(u32),
    /// By the nodes' paths below `/dev`.
    Kept(Vec<(String, DeviceNumber)>),
}

/// The minors of a `cused run`. Each is a lock on one byte of `/dev/cuse`, which no job can open.
/// The locks last for as long as any process has the file, so they outlive the worker's nodes.
pub(crate) struct Reservations(pub(crate) File);

impl Reservations {
    /// Gives false if another process has the minor.
    fn take(&self, minor: u32) -> Result<bool> {
        let lock = libc::flock {
            l_type: libc::F_WRLCK.try_into()?,
            l_whence: 0,
            l_start: minor.into(),
            l_len: 1,
            l_pid: 0,
        };
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&lock)) {
            Err(Errno::EAGAIN) => Ok(false),
            result => result.map(|_| true).context("cannot reserve a minor"),
        }
    }
}

impl Numbering {
    /// The minors of `cused serve`. Those below are for `cused run`.
    pub(crate) const SERVED: std::ops::Range<u32> = 1 << 12..1 << 20;

    pub(super) fn choose(&self, path: &str) -> Result<DeviceNumber> {
        let taken = registered_numbers();
        // With no node of ours, major 0 asks the kernel for one.
        let major = taken.iter().map(|number| number.major).max().unwrap_or(0);
        match self {
            Self::Lowest(reservations) => {
                for minor in 0..Self::SERVED.start {
                    let number = DeviceNumber { major, minor };
                    if !taken.contains(&number) && reservations.take(minor)? {
                        return Ok(number);
                    }
                }
                anyhow::bail!("the jobs of `cused run` have all {} minors", Self::SERVED.start)
            }
            Self::From(minor) => Ok(DeviceNumber { major, minor: *minor }),
            Self::Kept(nodes) => {
                let found = nodes.iter().find(|node| node.0 == path).map(|node| node.1);
                found.with_context(|| format!("/dev/{path} is new since the lease was made"))
            }
        }
    }
}

pub(super) fn registered_number(name: &str) -> Option<DeviceNumber> {
    DeviceNumber::parse(&fs::read_to_string(format!("/sys/class/cuse/{name}/dev")).ok()?)
}

/// The numbers of all of gpugate's nodes.
fn registered_numbers() -> Vec<DeviceNumber> {
    let entries = fs::read_dir("/sys/class/cuse").into_iter().flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let ours = names.filter(|name| name.starts_with(NAME_PREFIX));
    ours.filter_map(|name| registered_number(&name)).collect()
}
