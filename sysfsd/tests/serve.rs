//! The binary, over real FUSE and with real readers.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use integration::{Dump, Entry, Running, is_alive, odd_dumps, real_machine, sh, wait_until, walk};
use tempfile::TempDir;

const SYSFSD: &str = env!("CARGO_BIN_EXE_sysfsd");

fn run(source: &str, script: &str) -> String {
    sh(&format!("{SYSFSD} run {source} -- sh -ec '{script}'")).ok()
}

/// Dropping it kills the daemon, whose janitor then unmounts.
struct Mount {
    daemon: Running,
    dir: TempDir,
}

fn mount(source: &str) -> Mount {
    let dir = TempDir::new().unwrap();
    let mut daemon =
        Running::start(&format!("exec {SYSFSD} mount {source} {}", dir.path().display()));
    daemon.await_output("serving");
    Mount { daemon, dir }
}

fn is_mounted(dir: &Path) -> bool {
    fs::read_to_string("/proc/mounts").unwrap().contains(dir.to_str().unwrap())
}

#[test]
fn readers_see_the_preset_with_no_set_up() {
    let count = |script, text: &str| run("hgx-h100", script).matches(text).count();
    assert_eq!(["10de:2330", "15b3:1021", "10de:22a3"].map(|id| count("lspci -n", id)), [8, 8, 4]);
    assert_eq!(count("ibv_devices", "mlx5_"), 8);
    assert_eq!(count("ibstat", "State: Active"), 8);
    assert_eq!(
        count(
            "udevadm trigger --dry-run --verbose --subsystem-match=infiniband",
            "/infiniband/mlx5_"
        ),
        8
    );
    assert_eq!(
        run("hgx-h100", "for kind in package numanode core pu; do hwloc-calc -N $kind all; done"),
        "2\n2\n112\n224\n"
    );
    assert_eq!(
        run("hgx-h100", "hwloc-calc -I package os=mlx5_3; hwloc-calc -I package os=mlx5_4"),
        "0\n1\n"
    );
}

#[test]
fn readers_see_only_what_was_granted() {
    let source = "hgx-h100 --gpu 5 --uverbs uverbs5";
    assert_eq!(
        run(source, "lspci -nd 10de:2330 | wc -l; ibstat -l; ls /dev/infiniband"),
        "1\nmlx5_5\numad5\nuverbs5\n"
    );
    assert_eq!(run(source, "ibv_devices").matches("mlx5_").count(), 1);
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn the_real_mlx4_node_is_captured_and_served() {
    let (_dir, root) = real_machine("hwloc-32em64t");
    assert_mlx4_node_is_captured_and_served(&root, 18, 137);
}

#[test]
fn a_small_mlx4_node_is_captured_and_served() {
    assert_mlx4_node_is_captured_and_served(odd_dumps::mlx4_node().root(), 6, 3);
}

/// `cpu_lines` is how many of lstopo's lines name an L3 cache or a CPU.
fn assert_mlx4_node_is_captured_and_served(root: &Path, cpu_lines: usize, functions: usize) {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("mlx4.yaml").display().to_string();
    sh(&format!("{SYSFSD} capture --sys-root {}/sys --uverbs uverbs0 -o {file}", root.display()))
        .ends(0, &["1 RDMA device"]);

    let guid = fs::read_to_string(root.join("sys/class/infiniband/mlx4_0/node_guid"))
        .unwrap()
        .trim()
        .replace(':', "");
    let ibstat = run(&file, "ibstat");
    for line in ["CA 'mlx4_0'", "CA type: MT4099", "State: Active", &format!("Node GUID: 0x{guid}")]
    {
        assert!(ibstat.contains(line), "{ibstat}");
    }
    assert!(
        run(&file, "ibv_devices")
            .split_whitespace()
            .collect::<Vec<_>>()
            .ends_with(&["mlx4_0", &guid])
    );

    // hwloc can read the dump itself, which gives an answer to compare with.
    let lstopo = "lstopo-no-graphics --filter misc:none --filter group:none";
    let direct = sh(&format!("{lstopo} --input {}", root.display())).ok();
    let served = run(&file, lstopo);
    assert!(
        served.contains("OpenFabrics \"mlx4_0\"")
            && served.contains("Net \"ib0\"")
            && !served.contains("eth0"),
        "{served}"
    );
    let cpus = |drawing: &str| {
        drawing
            .lines()
            .filter(|line| line.contains("L3") || line.contains("PU L#"))
            .map(|line| line.trim().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!((cpus(&served), cpus(&served).len()), (cpus(&direct), cpu_lines));
    assert_eq!(run(&file, "hwloc-calc -I package os=mlx4_0"), "1\n");
    assert_eq!(
        run(&format!("{} --all-pci", root.display()), "lspci | wc -l"),
        format!("{functions}\n")
    );
}

#[test]
fn the_mount_is_read_only_with_the_kernels_modes_and_errnos() {
    let mount = mount("hgx-h100 --uverbs mlx5_0");
    let nic = mount.dir.path().join("class/infiniband/mlx5_0");
    let served = walk(&nic.join("device/"));
    assert_eq!(served["vendor"], Entry::File(0o444, Ok(b"0x15b3\n".to_vec())));
    assert_eq!(served["numa_node"], Entry::File(0o644, Ok(b"0\n".to_vec())));
    assert_eq!(served["infiniband/mlx5_0/device"], Entry::Link("../../../0000:14:00.0".into()));
    assert_eq!(served["infiniband/mlx5_0/ports/1/gid_attrs/types/1"], Entry::File(0o444, Err(22)));
    assert!(
        fs::File::open(nic.join("ports/1/gid_attrs/types/1")).is_ok(),
        "NCCL expects the read to fail, not the open"
    );
    for change in [
        fs::write(nic.join("node_desc"), "x"),
        fs::create_dir(nic.join("new")),
        fs::remove_file(nic.join("uevent")),
    ] {
        assert_eq!(change.unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    }
}

#[test]
fn two_daemons_pick_the_same_inode_numbers() {
    let list = || run("hgx-h100 --gpu 0", "find /sys -xdev ! -name cgroup -printf \"%i %p\\n\"");
    let first = list();
    assert_eq!(first, list());
    let numbers: std::collections::HashSet<_> =
        first.lines().map(|line| line.split_once(' ').unwrap().0).collect();
    assert_eq!(numbers.len(), first.lines().count());
}

#[test]
fn a_mount_never_outlives_its_daemon() {
    for (signal, status) in [("SIGINT", 0), ("SIGTERM", 0), ("SIGKILL", -9)] {
        let Mount { daemon, dir } = mount("hgx-h100 --gpu 0");
        let _keeps_it_busy = fs::File::open(dir.path()).unwrap();
        daemon.signal_group(signal);
        daemon.finish().ends(status, &[]);
        assert!(status != 0 || !is_mounted(dir.path()));
        wait_until("it is unmounted", || !is_mounted(dir.path()));
    }
    let Mount { daemon, dir } = mount("hgx-h100 --gpu 0");
    sh(&format!("fusermount3 -uz {}", dir.path().display())).ok();
    daemon.finish().ok();
}

#[test]
fn the_command_keeps_its_cgroups_ids_and_devices() {
    let script = "cat /proc/self/cgroup; ls /sys/fs/cgroup /dev/shm/. -d; stat -fc %T /sys/fs/cgroup; id -u; pwd; grep -E \"^Sig(Blk|Ign)\" /proc/self/status; \
                  head -c 4 /dev/zero | wc -c; script -qec \"test -t 0\" /dev/null";
    assert_eq!(run("hgx-h100", script), sh(&format!("sh -ec '{script}'")).ok());
}

#[test]
fn signals_are_passed_on_and_stragglers_are_ended() {
    let script = "trap \"exit 42\" TERM; setsid sleep 600 & echo $! ready; wait";
    let mut command = Running::start(&format!("exec {SYSFSD} run hgx-h100 -- sh -c '{script}'"));
    let output = command.await_output("ready");
    let straggler = output.split(' ').next().unwrap();
    assert!(is_alive(straggler));
    command.signal("SIGTERM");
    command.finish().ends(42, &[]);
    assert!(!is_alive(straggler));
}

#[test]
fn a_failed_capture_keeps_the_old_file_and_its_message_stays_text() {
    let dump = Dump::default();
    dump.ibdev("devices/virtual", "a\nsysfsd: \x1b[2Jforged", 0);
    let (root, file) = (dump.root().display(), dump.root().join("old.yaml"));
    fs::write(&file, "old").unwrap();
    let ran =
        sh(&format!("{SYSFSD} capture --sys-root {root} --uverbs mlx5_0 -o {}", file.display()))
            .ends(1, &["no RDMA device \"mlx5_0\""]);
    assert!(
        ran.stderr.contains("forged") && !ran.stderr.trim_end().contains(char::is_control),
        "{:?}",
        ran.stderr
    );
    assert_eq!(fs::read_to_string(file).unwrap(), "old");
    sh(&format!(
        "{SYSFSD} capture --sys-root {root} -o - | head -n 5 | {SYSFSD} run /dev/stdin -- true"
    ))
    .ends(125, &["truncated"]);
}
