//! Leases come and go while their clients are killed, and nothing is left of them.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::thread::sleep;
use std::time::{Duration, Instant};

use integration::{Running, sh};
use serde_json::json;

use crate::runtime::{Container, Lease, prepare, read_json, spec};

/// What the allocator may keep for itself, in each daemon.
const SLACK_KIB: u64 = 2048;

fn random(below: u64) -> u64 {
    RandomState::new().hash_one(()) % below
}

fn census() -> String {
    sh("count() { echo \"$1: $(wc -l)\"; }
        for unit in sysfsd cused; do
          pid=$(systemctl show --value -p MainPID $unit)
          systemctl show -p MainPID -p NFileDescriptorStore $unit
          ls /proc/$pid/fd | count descriptors; ls /proc/$pid/task | count threads
        done
        pgrep 'cused|sysfsd|exe' | count processes; count mounts </proc/mounts
        find /dev /sys/class/cuse /run/cdi /run/gpugate /var/lib/gpugate -xdev | count 'files and nodes'
        grep -v -e ^control -e ^class -e ^escape -e ^uvm -e ^as-admin /proc/driver/gpusim; rdma resource")
    .ok()
}

fn kibibytes() -> Vec<u64> {
    let script = "for pid in $(systemctl show --value -p MainPID sysfsd cused); do
        awk '/^RssAnon/ { print $2 }' /proc/$pid/status; done";
    sh(script).ok().lines().map(|line| line.parse().unwrap()).collect()
}

/// Makes a lease and starts its client, which is then killed at any point, or loses its lease.
fn come(index: u64) -> Lease {
    let name = format!("load-{index}").leak();
    if index.is_multiple_of(16) {
        println!("{name}");
    }
    let (gpu, nic) = (format!("--gpu {}", random(4)), format!("--uverbs rxe{}", random(2)));
    let verbs =
        "while :; do ibv_devinfo -v; cat /sys/class/*/*/ports/1/state /sys/class/net/*/mtu; done";
    let (devices, script) = match index % 3 {
        0 => (format!("{gpu} {nic}"), format!("gpu-client churn & {verbs}")),
        1 => (gpu, "gpu-client churn & gpu-client churn".to_owned()),
        _ => (nic, verbs.to_owned()),
    };
    if index % 8 == 1 {
        let asking = Running::start(&format!("exec cused lease create {name}-half {devices}"));
        sleep(Duration::from_millis(random(500)));
        asking.signal_and_wait("SIGKILL");
    }

    let lease = Lease::new(name, &devices);
    let mut spec = spec(&[&lease]);
    spec["linux"]["seccomp"] = read_json("/run/gpugate/seccomp.json");
    spec["process"]["args"] = json!(["sh", "-c", format!("exec >/dev/null 2>&1; {script}")]);
    let container = Container::start(name, &spec);
    sleep(Duration::from_millis(random(1000)));
    if index % 8 == 2 {
        drop(lease);
        drop(container);
        return Lease::new(name, &devices);
    }
    sh(&format!("kill -KILL {}", container.pid())).ok();
    lease
}

/// All are there at once, and then go in any order.
fn come_and_go(count: u64) {
    let mut leases: Vec<Lease> = (0..count).map(come).collect();
    // One whose client was killed may have been made or not.
    let open = sh("cused lease list | grep -v -e -half | grep -c ' open '").ok();
    assert_eq!(open, format!("{count}\n"));
    leases.sort_by_cached_key(|_| random(u64::MAX));
    drop(leases);
    sh("cused lease remove --all").ok();
}

fn all_returns_after(count: u64) {
    prepare();
    // The first lease makes directories that stay.
    drop(Lease::new("first", "--gpu 0 --uverbs rxe0"));
    sleep(Duration::from_secs(2));
    let (before, memory) = (census(), kibibytes());
    come_and_go(count);

    let fits = |now: &[u64]| now.iter().zip(&memory).all(|(now, then)| *now <= then + SLACK_KIB);
    let start = Instant::now();
    while !(census() == before && fits(&kibibytes())) && start.elapsed().as_secs() < 60 {}
    assert_eq!(census(), before);
    let now = kibibytes();
    println!("{before}KiB of sysfsd and cused: {memory:?}, then {now:?}");
    assert!(fits(&now));
    fs::remove_dir_all("/run/bundles").unwrap();
}

#[test]
fn a_few_leases_come_and_go() {
    all_returns_after(3);
}

#[test]
#[ignore = "it takes long; `integration/test load` runs it"]
fn a_full_nodes_leases_come_and_go() {
    all_returns_after(256);
}
