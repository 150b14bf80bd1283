//! For `tests/bench`: a real worker, profile and preload, on a host that has no CUSE and no
//! driver. Ordinary devices stand in, and the command starts with their files promoted.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result};
use capabilities::Policy;
use capabilities::nvidia::{Filter, Node};
use launch::seccomp::{self, Action, Rule};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use rustix::fs::{MemfdFlags, memfd_create};
use topology::DeviceNumber;

use super::files::RealFiles;
use super::{Journal, Worker};
use crate::container::{self, PRELOAD};
use crate::grant::Holdings;
use crate::lease::{Device, Driver, Gpus, Lease};
use crate::nvidia::TableOptions;

/// The command finds the descriptors in `NVIDIACTL_FD` and `UVERBS_FD`.
pub(crate) fn run(tables: &TableOptions, driver: &str, command: &[OsString]) -> Result<u8> {
    let device = |path: &str, driver, minor| Device {
        path: path.to_owned(),
        driver,
        real: DeviceNumber { major: 1, minor },
        node: DeviceNumber { major: 0, minor },
        nic: None,
    };
    let granted = "compute,utility,verbs".parse().map_err(anyhow::Error::msg)?;
    let driver = driver.parse().map_err(anyhow::Error::msg)?;
    let filter = Filter::new(tables.choose(&driver)?.abi()?, granted, Vec::new());
    let lease = Lease {
        policy: Policy::new(granted),
        // /dev/null and /dev/zero
        devices: vec![
            device("nvidiactl", Driver::Nvidia(Node::Control), 3),
            device("uverbs", Driver::Verbs, 5),
        ],
        gpus: Some(Gpus { driver, bus_ids: Vec::new(), filter }),
        passed_through: Vec::new(),
        shown: Vec::new(),
    };

    let (program, arguments) = command.split_first().context("no command was given")?;
    let (mut command, mut inherited) = (Command::new(program), Vec::new());
    let (files, _) = RealFiles::new(&lease)?;
    for device in &lease.devices {
        let file = rustix::io::dup(files.open_real(device, None, OFlag::O_RDWR)?)?;
        command.env(format!("{}_FD", device.path.to_uppercase()), file.as_raw_fd().to_string());
        inherited.push(file);
    }
    let mut preload = std::fs::File::from(memfd_create(c"preload", MemfdFlags::empty())?);
    preload.write_all(PRELOAD)?;
    command.args(arguments).env("LD_PRELOAD", format!("/proc/self/fd/{}", preload.as_raw_fd()));

    // An errno of 0: a driver that answers each of NVIDIA's ioctls with success, at once.
    let answer = Rule::new(libc::SYS_ioctl, Action::Refuse(Errno::UnknownErrno));
    let driver = [answer.masked(1, 0xff00, u32::from(b'F') << 8)];
    let journal = Journal::new(&lease, None, false)?;
    let worker = Worker::fork(&lease, Holdings::default(), files, journal, || {
        seccomp::install(&driver, Action::Allow).map(drop)
    })?;
    container::install_profile(Some((&lease, &worker)))?;
    Ok(u8::from(!command.status()?.success()))
}
