//! However a run ends, it says why and leaves no mount, node, cgroup or process.

use integration::{Running, sh, wait_until};

use crate::{AS_NOBODY, CLIENT, LEASE, WAITING, public_copy};

const RUNNERS: [&str; 2] = [LEASE, "sysfsd run /sys --"];

fn leftovers() -> String {
    sh("set +e; grep -E 'sysfsd|gpugate' /proc/mounts /proc/devices; ls /sys/class/cuse /sys/fs/fuse/connections | grep -v : | grep .
        find /dev /sys/fs/cgroup -name 'gpugate*'; pgrep -lr D,R,S,T 'cused|sysfsd|sleep|client'; true")
    .ok()
}

/// Before and after, so that an earlier test's processes are not taken for this one's.
fn leaves_nothing(test: impl FnOnce()) {
    wait_until("earlier tests have ended", || leftovers().is_empty());
    test();
    assert_eq!(leftovers(), "");
}

fn start(runner: &str) -> Running {
    let mut command = Running::start(&format!("exec {runner} {WAITING}"));
    command.await_output("ready");
    assert_ne!(leftovers(), "");
    command
}

#[test]
fn the_exit_status_is_the_commands() {
    for runner in RUNNERS {
        leaves_nothing(|| {
            let ran = sh(&format!("echo input | {runner} sh -c 'setsid sleep 600 & cat; exit 7'"))
                .ends(7, &[]);
            assert_eq!((&*ran.stdout, &*ran.stderr), ("input\n", ""));
            sh(&format!("{runner} no-such-program")).ends(127, &["cannot run no-such-program"]);
        });
    }
}

#[test]
fn ctrl_c() {
    for runner in RUNNERS {
        leaves_nothing(|| {
            let command = start(runner);
            command.signal_group("SIGINT");
            assert_eq!(command.finish().ends(130, &[]).stderr, "");
        });
    }
}

#[test]
fn ctrl_c_typed_at_a_terminal_arrives_once() {
    let script = "trap 'echo caught' INT; tty; touch /tmp/typing; sleep 600; sleep 2";
    std::fs::write("/tmp/at-terminal", script).unwrap();
    for runner in RUNNERS {
        leaves_nothing(|| {
            let typist = "until rm /tmp/typing 2>/dev/null; do sleep 0.1; done; until pgrep -fx 'sleep 600' >&2; do :; done; printf '\\003'";
            let output = sh(&format!(
                "({typist}) | script -qec 'exec {runner} sh /tmp/at-terminal' /dev/null"
            ))
            .ok();
            assert!(
                output.starts_with("/dev/") && output.matches("caught").count() == 1,
                "{output}"
            );
        });
    }
}

#[test]
fn a_command_keeps_its_devices_while_it_handles_ctrl_c() {
    leaves_nothing(|| {
        let handler = "trap \"\" INT; ibv_devinfo; exit 3";
        let mut command = Running::start(&format!(
            "exec {LEASE} sh -c 'stop() {{ {handler}; }}; trap stop INT; echo ready; sleep 600 & wait'"
        ));
        command.await_output("ready");
        command.signal_group("SIGINT");
        assert!(command.finish().ends(3, &[]).stdout.contains("PORT_ACTIVE"));
    });
}

#[test]
fn sigkill_of_the_command() {
    for runner in RUNNERS {
        leaves_nothing(|| {
            _ = sh(&format!("{runner} sh -c 'sleep 600 & kill -KILL $$'"))
                .ends(137, &["sh was ended by SIGKILL"])
        });
    }
}

#[test]
fn sigkill_of_the_whole_process_group_as_by_timeout() {
    leaves_nothing(|| {
        let inner = "sh -c \"timeout 600 sh -c 'echo ready; sleep 600'; :\"";
        let mut command = Running::start(&format!("exec sysfsd run hgx-h100 -- {inner}"));
        command.await_output("ready");
        command.signal_group("SIGKILL");
        command.finish();
        wait_until("the keeper has cleaned up", || leftovers().is_empty());
    });
}

#[test]
fn sigkill_of_the_supervisor() {
    for runner in RUNNERS {
        leaves_nothing(|| {
            start(runner).signal_and_wait("SIGKILL");
            wait_until("the keeper has cleaned up", || leftovers().is_empty());
        });
    }
}

#[test]
fn the_next_run_removes_the_cgroup_of_one_that_was_killed_whole() {
    leaves_nothing(|| {
        let command = start(LEASE);
        command.signal_group("SIGKILL");
        command.finish();
        wait_until("only the cgroup is left", || {
            leftovers().lines().all(|line| line.starts_with("/sys/fs/cgroup/"))
        });
        sh(&format!("{LEASE} true")).ok();
    });
}

#[test]
fn a_lock_on_the_cgroup_directory_holds_up_no_run() {
    leaves_nothing(|| _ = sh(&format!("flock /sys/fs/cgroup/command {LEASE} true")).ok());
}

#[test]
fn without_its_worker_a_lease_is_closed() {
    leaves_nothing(|| {
        let mut client = Running::start(&format!("exec {LEASE} {CLIENT} steps"));
        client.await_output("first: ok");
        let worker = sh(&format!("pgrep -P {} -x cused-worker", client.pid())).ok();
        sh(&format!("kill -KILL {worker}")).ok();
        wait_until("its node is gone", || sh("ls /sys/class/cuse").ok().is_empty());
        client.signal("SIGUSR1");
        client.await_output("second: ENOSYS\nclosed");
        client.signal("SIGUSR1");
        client.finish().ends(0, &["the worker ended early"]);
    });
}

#[test]
fn leases_that_start_together_share_one_major() {
    leaves_nothing(|| {
        let first = start(LEASE);
        let mut others: Vec<Running> =
            (0..3).map(|_| Running::start(&format!("exec {LEASE} {WAITING}"))).collect();
        others.iter_mut().for_each(|lease| _ = lease.await_output("ready"));
        assert_eq!(sh("cat /sys/class/cuse/*/dev | wc -l; cut -d: -f1 /sys/class/cuse/*/dev | uniq | wc -l").ok(), "4\n1\n");
        others.into_iter().chain([first]).for_each(|lease| lease.signal_and_wait("SIGTERM"));
    });
}

#[test]
fn what_is_missing_is_named_with_its_cure() {
    let with_dev = |nodes: &str, command: &str| {
        sh(&format!("unshare -m sh -ec 'mount -t tmpfs dev /dev; {nodes}; exec {command}'"))
    };
    let (fuse, cuse) = ("mknod /dev/fuse c 10 229", "mknod /dev/cuse c 10 203");
    leaves_nothing(|| {
        with_dev(fuse, &format!("{LEASE} true")).ends(125, &["/dev/cuse", "modprobe cuse"]);
        with_dev(cuse, &format!("{LEASE} true")).ends(125, &["/dev/fuse", "modprobe fuse"]);
        with_dev(cuse, "sysfsd run hgx-h100 -- true").ends(125, &["/dev/fuse", "modprobe fuse"]);
        with_dev(cuse, "sysfsd mount hgx-h100 /mnt").ends(1, &["/dev/fuse", "modprobe fuse"]);
        sh("cused run --uverbs uverbs9 -- true")
            .ends(125, &["no RDMA device \"uverbs9\"", "uverbs0, uverbs1, rxe0, rxe1"]);
        sh("cused run --uverbs rxe0 --caps verbs,most -- true")
            .ends(2, &["\"most\" is not a capability"]);
        sh(&format!("{AS_NOBODY} {} run --uverbs rxe0 -- true", public_copy("cused")))
            .ends(125, &["needs root"]);

        let swapped = format!(
            "{fuse}; {cuse}; mkdir /dev/infiniband; mknod /dev/infiniband/uverbs0 c 231 193"
        );
        let cause = ["/dev/infiniband/uverbs0: is device 231:193", "says 231:192"];
        with_dev(&swapped, &format!("{LEASE} true")).ends(125, &cause);
        with_dev(&swapped, "sysfsd capture --uverbs uverbs0 -o /tmp/never.yaml").ends(1, &cause);
        sh("test ! -e /tmp/never.yaml").ok();
    });
}
