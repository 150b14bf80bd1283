//! Ports that change while a command runs.
//!
//! These use rxe1: once its link has flapped, soft-RoCE makes no rdma_cm connection even bare.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use integration::{Running, sh, wait_until};

use crate::{AS_NOBODY, WAITING, public_copy, root_seen_by};

const PORT: &str = "sys/class/infiniband/rxe1/ports/1";

fn read(root: &str, file: &str) -> Result<String, Option<i32>> {
    fs::read_to_string(format!("{root}/{PORT}/{file}")).map_err(|error| error.raw_os_error())
}

/// Waits for the kernel to show a change; the view must then show it on the first read.
fn change(view: &str, command: &str, file: &str) {
    let before = read("", file);
    assert_eq!(read(view, file), before);
    sh(command).ok();
    wait_until("the kernel shows it", || read("", file) != before);
    assert_eq!(read(view, file), read("", file), "{command}");
}

fn follows_the_host(view: &str) {
    // A reader that keeps the file open, as a monitor does.
    let state = File::open(format!("{view}/{PORT}/state")).unwrap();
    let reread = || {
        let mut buffer = [0; 64];
        let size = state.read_at(&mut buffer, 0).unwrap();
        String::from_utf8(buffer[..size].to_vec()).unwrap()
    };
    assert_eq!(reread(), "4: ACTIVE\n");
    change(view, "ip link set d1 down", "state");
    assert_eq!(reread(), "1: DOWN\n");
    change(view, "ip link set d1 up", "state");

    wait_until("IPv6 has its address again", || {
        sh("ip -6 address show d1 | grep -v tentative | grep -q fe80").status == 0
    });
    let free = (0..).find(|index| read("", &format!("gid_attrs/types/{index}")).is_err()).unwrap();
    change(view, "ip address add 198.51.100.77/24 dev d1", &format!("gids/{free}"));
    assert!(read(view, &format!("gids/{free}")).unwrap().ends_with(":ffff:c633:644d\n"));
    change(view, "ip address del 198.51.100.77/24 dev d1", &format!("gid_attrs/types/{free}"));
    assert_eq!(read(view, &format!("gid_attrs/types/{free}")), Err(Some(nix::libc::EINVAL)));
}

#[test]
fn a_link_or_an_address_shows_on_the_next_read() {
    for runner in ["cused run --uverbs uverbs1 --", "sysfsd run /sys --uverbs rxe1 --"] {
        let mut command = Running::start(&format!("exec {runner} {WAITING}"));
        follows_the_host(&root_seen_by(&mut command));
        command.signal("SIGTERM");
        command.finish().ends(143, &[]);
    }
}

#[test]
fn ports_are_live_without_root() {
    let sysfsd = public_copy("sysfsd");
    sh("install -d -o 65534 /tmp/own").ok();
    let mut mount =
        Running::start(&format!("exec {AS_NOBODY} {sysfsd} mount /sys --uverbs rxe1 /tmp/own"));
    mount.await_output("serving");
    let states = || {
        let mounted = format!("{AS_NOBODY} cat /tmp/own/class/infiniband/rxe1/ports/1/state");
        sh(&mounted).ok()
    };
    let script = format!(
        "cat /{PORT}/state; until test -e /tmp/link-is-down; do sleep 0.1; done; cat /{PORT}/state; ibv_devinfo -l"
    );
    let mut run = Running::start(&format!(
        "cd /; exec {AS_NOBODY} {sysfsd} run /sys --uverbs rxe1 -- sh -c '{script}'"
    ));
    run.await_output("ACTIVE");
    assert_eq!(states(), "4: ACTIVE\n");
    sh("ip link set d1 down; touch /tmp/link-is-down").ok();
    let (mounted, ran) = (states(), run.finish());
    sh("ip link set d1 up").ok();
    assert_eq!(mounted, "1: DOWN\n");
    assert_eq!(ran.ok(), "4: ACTIVE\n1: DOWN\n1 HCA found:\n\trxe1\n\n");
    mount.signal("SIGINT");
    mount.finish().ok();
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("/tmp/own"));
}

#[test]
fn a_device_that_registers_again_is_found_again() {
    sh("ip link add d2 up type dummy; rdma link add rxe2 type rxe netdev d2").ok();
    let mut command = Running::start(&format!("exec sysfsd run /sys --uverbs rxe2 -- {WAITING}"));
    let state = format!("{}/sys/class/infiniband/rxe2/ports/1/state", root_seen_by(&mut command));
    sh("rdma link delete rxe2").ok();
    let while_gone = fs::read(&state).map_err(|error| error.kind());
    sh("rdma link add rxe2 type rxe netdev d2").ok();
    let afterwards = fs::read_to_string(&state).map_err(|error| error.kind());
    sh("rdma link delete rxe2; ip link delete d2").ok();
    assert_eq!(
        (while_gone, afterwards),
        (Err(std::io::ErrorKind::NotFound), Ok("4: ACTIVE\n".to_owned()))
    );
}
