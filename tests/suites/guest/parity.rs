//! A view of a real two-socket PCI tree, against the kernel's own sysfs.

use std::path::Path;

use integration::{Entry, Running, entry, sh, stay_on_one_cpu, walk};

use crate::{AS_NOBODY, public_copy};

const GPUS: [&str; 2] = ["0000:43:00.0", "0000:83:00.0"];

/// Counters and clocks, which move between two reads of the kernel's own file.
fn is_volatile(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap();
    path.contains("/statistics/")
        || matches!(
            name,
            "meminfo"
                | "numastat"
                | "vmstat"
                | "runtime_active_time"
                | "runtime_suspended_time"
                | "refcnt"
        )
}

/// Gives the paths that were compared.
fn compare_with_kernel(source: &str) -> Vec<String> {
    sh("mkdir -p /tmp/view").ok();
    let mut mount = Running::start(&format!("exec sysfsd mount {source} /tmp/view"));
    mount.await_output("serving");
    let served = walk(Path::new("/tmp/view"));
    let mut differences = Vec::new();
    for (path, ours) in &served {
        let mut kernels = entry(&Path::new("/sys").join(path));
        let same = match (ours, &mut kernels) {
            (Entry::File(ours, Ok(_)), Entry::File(kernels, Ok(_))) if is_volatile(path) => {
                ours == kernels
            }
            (Entry::File(mode, Ok(ours)), Entry::File(kernels_mode, Ok(whole)))
                if path.ends_with("/config") =>
            {
                // The rest is for root only.
                mode == kernels_mode && *ours == whole[..64]
            }
            // The mode of the filesystem that is mounted there.
            (Entry::Dir(_), Entry::Dir(_)) if path == "fs/cgroup" => true,
            (ours, kernels) => ours == kernels,
        };
        differences
            .extend((!same).then(|| format!("{path}: {ours:?}, but the kernel has {kernels:?}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(served.values().any(|entry| matches!(entry, Entry::File(_, Err(nix::libc::EINVAL)))));
    mount.signal("SIGTERM");
    mount.finish().ok();
    served.into_keys().collect()
}

#[test]
fn every_served_path_is_the_kernels() {
    stay_on_one_cpu();
    // Reading a port's config wakes it, and it dozes off again a moment later.
    sh("for control in /sys/bus/pci/devices/*/power/control; do echo on >$control; done").ok();
    let all = compare_with_kernel("/sys --all-pci");
    for function in sh("ls /sys/bus/pci/devices").ok().lines() {
        assert!(all.contains(&format!("bus/pci/devices/{function}")), "{function}");
    }
    assert!(all.contains(&"devices/system/node/node1/cpu1".to_owned()));

    sh(&format!(
        "{AS_NOBODY} {} capture --gpu {} --uverbs uverbs1 -o /tmp/unprivileged.yaml",
        public_copy("sysfsd"),
        GPUS[1]
    ))
    .ok();
    let part = compare_with_kernel("/tmp/unprivileged.yaml");
    let functions: Vec<&str> =
        part.iter().filter_map(|path| path.strip_prefix("bus/pci/devices/")).collect();
    assert_eq!(functions, ["0000:80:00.0", "0000:81:00.0", "0000:82:00.0", GPUS[1]]);
    // Nothing that the kernel lets every user read is missing from a granted function.
    let readable = sh(&format!(
        "cd /sys; find $(realpath --relative-to=. bus/pci/devices/{}) -type f -perm -o=r",
        GPUS[1]
    ))
    .ok();
    assert!(
        readable.lines().count() > 20
            && readable.lines().all(|path| part.contains(&path.to_owned())),
        "{readable}"
    );
}

#[test]
fn unprivileged_lspci_prints_the_same() {
    let run = format!("cd /; {AS_NOBODY} {} run /sys", public_copy("sysfsd"));
    let bare = sh(&format!("{AS_NOBODY} lspci -vvv")).ok();
    assert!(
        ["NUMA node: 1", "Physical Slot", "IOMMU group", "Kernel driver in use"]
            .iter()
            .all(|detail| bare.contains(detail)),
        "{bare}"
    );
    assert_eq!(sh(&format!("{run} --all-pci -- lspci -vvv")).ok(), bare);

    let on_socket_0 = ["40:00.0", "41:00.0", "42:00.0", "43:00.0"];
    let expected: String = bare
        .split_inclusive("\n\n")
        .filter(|function| on_socket_0.contains(&&function[..7]))
        .collect();
    assert_eq!(sh(&format!("{run} --gpu {} -- lspci -vvv", GPUS[0])).ok(), expected);
}

#[test]
fn lstopo_draws_the_same_machine() {
    let lstopo = "lstopo-no-graphics --filter osdev:none --filter misc:none --filter pci:all --filter bridge:all";
    let bare = sh(lstopo).ok();
    assert!(bare.contains("Package L#1") && bare.contains("83:00.0"), "{bare}");
    assert_eq!(sh(&format!("sysfsd run /sys --all-pci -- {lstopo}")).ok(), bare);
}

#[test]
fn a_real_bond_brings_its_members_and_their_functions() {
    sh("modprobe bonding max_bonds=0; ip link add bond0 type bond; ip link add bond1 type bond
        ip link set eth0 master bond0; ip link set eth1 master bond1; rdma link add rxe_bond type rxe netdev bond0")
    .ok();
    let ran = sh(
        "sysfsd run /sys --uverbs rxe_bond -- sh -c 'ls /sys/class/net; lspci -nd 8086:10d3 | wc -l; cat /sys/class/net/bond0/speed'",
    );
    sh("rdma link delete rxe_bond; ip link delete bond0; ip link delete bond1").ok();
    // The bond is down, so the kernel has no speed for it.
    assert_eq!(ran.ends(1, &["speed: Invalid argument"]).stdout, "bond0\neth0\n1\n");
}
