//! A node with the Debian package installed. These run as root inside
//! `integration/vm --systemd --gpus 4`, one at a time.

#![allow(clippy::unwrap_used)]

mod chaos;
mod containers;
mod cuda;
mod cut_off;
mod daemons;
mod devices;
mod direct;
mod doctor;
mod engines;
mod faults;
mod fence;
mod libraries;
mod load;
mod mig;
mod moves;
mod package;
mod released;
mod restarts;
mod rpm;
mod runtime;
mod upgrade;

use std::path::Path;

use integration::sh;

/// The working tree's package, which `integration/vm --systemd` builds.
const PACKAGE: &str = "/run/packages/old.deb";
/// The same under a later version.
const UPGRADE: &str = "/run/packages/new.deb";

/// Installs `PACKAGE`, unless one of the two is installed, and waits until both daemons are ready.
#[track_caller]
fn installed() {
    if !Path::new("/usr/bin/cused").exists() {
        sh(&format!("dpkg --install {PACKAGE}")).ok();
    }
    sh("timeout 90 systemctl start sysfsd cused || ! journalctl -n 40 -u sysfsd -u cused").ok();
}
