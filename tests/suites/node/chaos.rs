//! Each of our processes is killed, stopped and restarted at random, under CUDA and RDMA traffic.

use std::time::{Duration, Instant};
use std::{env, fs};

use integration::{Running, sh, wait_until};
use serde_json::Value;

use crate::runtime::{Container, Lease, Log, ROOT, TRAFFIC, in_host_network, spec};

/// How long a lease may be broken and not say so.
const SILENCE: Duration = Duration::from_secs(10);
/// It uses the worker, both its helpers, and a file of the view that is never cached.
const PROBE: &str =
    "gpu-client memory >/dev/null; ibv_devinfo -l >/dev/null; : </dev/infiniband/uverbs0
    read -r state </sys/class/infiniband/rxe0/ports/1/state";

/// What is done to which process.
const FAULTS: [(&str, &str); 12] = [
    ("KILL", "sysfsd"),
    ("KILL", "cused"),
    ("KILL", "cused-worker"),
    ("KILL", "cused-opener"),
    ("KILL", "cused-uvm-init"),
    ("STOP", "sysfsd"),
    ("STOP", "cused"),
    ("STOP", "cused-worker"),
    ("STOP", "cused-opener"),
    ("restart", "sysfsd"),
    ("restart", "cused"),
    ("stop", "sysfsd"),
];

/// A container that makes traffic for as long as it can.
struct Job {
    _traffic: Running,
    container: Container,
}

impl Job {
    fn start(bundle: &Value) -> Self {
        let container = Container::start("job", bundle);
        let round = format!(
            "cuda-job pinned; {}; echo round",
            TRAFFIC.replace("pong -e", "pong -p 18601 -e").replace(":4853", ":48A9")
        );
        fs::write(format!("{ROOT}/round"), round).unwrap();
        let script =
            "while :; do timeout 120 bash -e /round || pkill ibv_rc || true; sleep 2; done";
        let mut traffic = Running::start(&container.command(script));
        traffic.await_output("round\n");
        Self { _traffic: traffic, container }
    }
}

fn has_faults(lease: &Lease) -> bool {
    !lease.show()["faults"].is_null()
}

/// The test's own commands are slow under emulation, so the time that counts is in the journal.
fn assert_is_logged_in_time(log: &Log, since: Duration) {
    let mut first = None;
    wait_until("the log says why", || {
        first = log.first_error();
        first.is_some()
    });
    let silence = first.unwrap().saturating_sub(since);
    assert!(silence < SILENCE, "the lease was silent for {silence:?}");
}

fn strike(lease: &Lease, bundle: &Value, mut job: Job, (action, name): (&str, &str)) -> Job {
    let is_daemon = matches!(name, "sysfsd" | "cused");
    let pid = if is_daemon {
        format!("$(systemctl show --value -p MainPID {name})")
    } else {
        format!("$(pgrep -x {name} -r R,S,D)")
    };
    let (harm, cure) = match action {
        "KILL" => (format!("for pid in {pid}; do kill -KILL $pid; done"), String::new()),
        "STOP" => (
            format!("echo {pid} >/run/stopped; kill -STOP $(cat /run/stopped)"),
            "kill -CONT $(cat /run/stopped)".to_owned(),
        ),
        "stop" => (format!("systemctl stop {name}"), format!("systemctl start {name}")),
        _ => (format!("systemctl restart {name}"), String::new()),
    };
    let log = Log::from_now();
    let since = sh(&format!("{harm}; date +%s.%N")).ok();
    let since = Duration::from_secs_f64(since.trim().parse().unwrap());
    let loses_devices = (action, name) == ("KILL", "cused-worker");
    // No request of a job's passes through cused.
    if loses_devices || !cure.is_empty() && name != "cused" {
        assert_is_logged_in_time(&log, since);
        assert!(has_faults(lease));
    }
    sh(&cure).ok();

    Container::start("new", bundle).exec(PROBE).ok();
    if loses_devices {
        lease.await_fault("container", "the container job has lost its devices");
        drop(job);
        job = Job::start(bundle);
    }
    lease.await_health();
    wait_until("the running container works", || job.container.exec(PROBE).status == 0);
    job
}

fn run(seed: u64, mut goes_on: impl FnMut(usize) -> bool) {
    let lease = Lease::new("chaos", "--gpu 1 --uverbs rxe0");
    let bundle = in_host_network(spec(&[&lease]));
    let (mut job, mut random) = (Job::start(&bundle), fastrand::Rng::with_seed(seed));
    let mut count = 0;
    while goes_on(count) {
        let fault = random.choice(FAULTS).unwrap();
        count += 1;
        println!("seed {seed}, fault {count}: {fault:?}");
        job = strike(&lease, &bundle, job, fault);
    }
    job.container.exec(TRAFFIC).ok();
}

#[test]
fn three_faults() {
    run(1, |count| count < 3);
}

#[test]
#[ignore = "it runs by name, as the suite chaos"]
fn for_an_hour() {
    let number = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(60 * number("GPUGATE_CHAOS_MINUTES", 60));
    run(number("GPUGATE_CHAOS_SEED", 2), |_| Instant::now() < end);
}
