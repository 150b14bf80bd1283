//! A lease that takes all that it can hits a limit, and its neighbour is still served.

use std::fs;

use integration::{Running, stay_on_one_cpu, wait_until};

use crate::{JOURNAL, LEASE, count, four_gpus, quietly, worker_of};

const STATE: &str = "/sys/class/infiniband/rxe0/ports/1/state";
/// NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES
const SLOW: &str = "20800131";

fn neighbour_is_served() {
    let script = format!("gpu-client touch 1; cat {STATE}");
    assert_eq!(
        quietly(&format!("cused run --gpu 2 --uverbs rxe0 -- sh -ec '{script}'")),
        "4: ACTIVE\n"
    );
}

#[test]
fn opens_and_lines_in_the_log_are_limited() {
    stay_on_one_cpu();
    four_gpus();
    let mut greedy = Running::start(&format!(
        "ulimit -n 20000; exec cused run --gpu 1 --uverbs rxe0 -- \
           sh -ec 'gpu-client babble 600; exec gpu-client hoard /dev/nvidiactl {STATE}'"
    ));
    let output = greedy.await_output("holding");
    assert_eq!(output, "4096 opens, then ENFILE\n".repeat(2) + "holding\n");
    neighbour_is_served();
    greedy.signal("SIGINT");
    let log = greedy.finish().stderr;
    assert_eq!((log.matches("denied control").count(), log.lines().count()), (256, 257), "{log}");
    assert_eq!(count("files"), 0);
}

#[test]
fn calls_that_nobody_waits_for_take_a_limited_number_of_threads() {
    four_gpus();
    fs::write(JOURNAL, format!("hold {SLOW}")).unwrap();
    let mut greedy = Running::start(&format!("exec {LEASE} gpu-client abandon 160 /tmp/kill"));
    wait_until("the limit is reached", || count("held") == 128);
    fs::write("/tmp/kill", "").unwrap();
    greedy.await_output("abandoned");
    let worker = worker_of(&greedy);
    let threads = || fs::read_dir(format!("/proc/{worker}/task")).unwrap().count();
    // The first, that of poll, and two at most for the listener and each of the three nodes.
    let idle = 2 + 2 * 4;
    assert!((128..=128 + idle).contains(&threads()));
    neighbour_is_served();
    assert_eq!(count("held"), 128);

    fs::write(JOURNAL, "hold 0").unwrap();
    greedy.await_output("served again");
    wait_until("the threads have ended", || threads() <= idle);
    greedy.signal_and_wait("SIGINT");
}
