//! A user's laptop: no root, and no RDMA device.

use integration::sh;

use crate::{AS_NOBODY, public_copy};

#[test]
fn a_preset_runs_for_an_ordinary_user() {
    let laptop = "mount -t tmpfs -o mode=755 dev /dev; mknod -m 666 /dev/fuse c 10 229; mknod -m 666 /dev/null c 1 3
                  mknod -m 666 /dev/ptmx c 5 2; mkdir /dev/pts; mount -t devpts devpts /dev/pts";
    let script = "id -u; grep CapEff /proc/self/status; ibv_devices | grep -c mlx5; lspci -nd 10de:2330 | wc -l
                  cat /sys/fs/cgroup/cgroup.max.depth; script -qec \\\"test -t 0\\\" /dev/null";
    let run = format!(
        "{AS_NOBODY} env SHELL=/bin/sh {} run hgx-h100 -- sh -ec \"{script}\"",
        public_copy("sysfsd")
    );
    let output = sh(&format!("cd /; unshare -m sh -ec '{laptop}; {run}'")).ok();
    assert_eq!(output, "65534\nCapEff:\t0000000000000000\n8\n8\nmax\n");
}
