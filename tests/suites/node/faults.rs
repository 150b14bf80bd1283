//! A lease says what is wrong with it, and mends what it can.

use std::fs;

use integration::{Running, sh, wait_until};
use serde_json::Value;

use crate::runtime::{Container, GPUS, Lease, Log, ROOT, ask, podman, spec};

const NIC: &str = "ibv_devinfo | grep hca_id";

/// A process whose descriptor is the real file. It makes another verb once `/next` exists.
fn hold_the_nic(container: &Container) -> Running {
    let _ = fs::remove_file(format!("{ROOT}/next"));
    let mut holder = Running::start(&container.command(
        r#"perl -e '$| = 1; open F, "+</dev/infiniband/uverbs0" or die;
             sub verb { ioctl F, 0xc0181b01, my $get_context = pack "S4QLL", 24, 0, 3, 0, 0, 14, 0 }
             sub filesystem { (stat F)[0] }
             $node = filesystem; verb; print $node == filesystem ? "a node\n" : "promoted\n";
             sleep 1 until -e "/next"; verb; print "$!\n"'"#,
    ));
    assert_eq!(holder.await_output("\n"), "promoted\n");
    holder
}

fn next_verb(holder: Running) -> String {
    fs::write(format!("{ROOT}/next"), "").unwrap();
    holder.finish().ok().replace("promoted\n", "")
}

#[test]
fn a_killed_worker_costs_only_its_running_containers_their_devices() {
    let (victim, other) = (Lease::new("victim", "--uverbs rxe0"), Lease::new("other", "--gpu 3"));
    let bundle = spec(&[&victim]);
    let container = Container::start("old", &bundle);
    let neighbour = Container::start("neighbour", &spec(&[&other]));
    let (holder, log) = (hold_the_nic(&container), Log::from_now());

    // With the old numbers, and at once.
    sh(&format!("kill -KILL {}", victim.show()["worker_pid"])).ok();
    assert_eq!(Container::start("new", &bundle).exec(NIC).ok(), "hca_id:\trxe0\n");
    let cure = "the container old has lost its devices with a worker; restart it";
    assert_eq!(victim.await_fault("container", cure), "open");
    wait_until("the log has it too", || log.text().contains(cure));
    assert_eq!(next_verb(holder), "Function not implemented\n");
    assert_eq!(neighbour.exec(GPUS).ok(), "GPU-4\n");
    sh("cused lease remove victim").ends(125, &["the container old runs on the lease"]);
    drop(container);
    victim.await_health();
}

#[test]
fn podman_restarts_a_container_whose_worker_was_just_killed() {
    let lease = Lease::new("job", "--gpu 1");
    let run = podman("crun").replace("--rm", "--detach --name job --device gpugate.io/lease=job");
    let podman = run.split(" run ").next().unwrap();
    sh(&format!("{run} --rootfs {ROOT} sleep 1d")).ok();
    let ran = sh(&format!(
        "trap '{podman} rm --force -t 0 job >&2' EXIT; kill -KILL {}
         {podman} restart -t 0 job >&2; {podman} exec job gpu-client pin",
        lease.show()["worker_pid"]
    ));
    assert_eq!(ran.ok(), "pin: 0\n");
}

#[test]
fn a_container_outlasts_the_device_opener_and_a_stop_of_sysfsd() {
    let lease = Lease::new("job", "--uverbs rxe0");
    let container = Container::start("job", &spec(&[&lease]));
    let (holder, worker) = (hold_the_nic(&container), lease.show()["worker_pid"].clone());
    sh("pkill -STOP -x cused-opener").ok();
    assert_eq!(lease.await_fault("helper", "its device-opener is stopped"), "closed");
    // The second has another parent, and an earlier cused has started it.
    for between in ["", "systemctl restart cused;"] {
        sh(&format!(
            "{between} old=$(pgrep -x cused-opener); kill -KILL $old
            while test -e /proc/$old; do sleep 0.2; done"
        ))
        .ok();
        lease.await_health();
        assert_eq!(container.exec(NIC).ok(), "hca_id:\trxe0\n");
    }
    // The driver's own answer to a second context.
    assert_eq!(next_verb(holder), "Invalid argument\n");

    let log = Log::from_now();
    sh("systemctl stop sysfsd").ok();
    assert_eq!(lease.await_fault("view", "its /sys is not served"), "closed");
    container.exec("cat /sys/class/infiniband/rxe0/ports/1/state").ends(1, &["not connected"]);
    sh("systemctl start sysfsd").ok();
    wait_until("the view is back", || log.text().contains("container job has its /sys again"));
    let script = format!("{NIC}; ls /sys/class/infiniband; cat /sys/class/net/lo/mtu");
    assert_eq!(container.exec(&script).ok(), "hca_id:\trxe0\nrxe0\n65536\n");
    lease.await_health();
    assert_eq!(lease.show()["worker_pid"], worker);
}

#[test]
fn a_critical_xid_and_a_missing_nic_are_faults() {
    let lease = Lease::new("job", "--gpu 0 --uverbs rxe1");
    let healthy = || {
        let reply: Value =
            serde_json::from_str(&ask("sysfsd", r#"{"version":1,"command":"devices"}"#)).unwrap();
        Vec::from_iter(
            reply["ok"]["gpus"].as_array().unwrap().iter().map(|gpu| gpu["healthy"] == true),
        )
    };
    // The first is a program's own error, and the second a forgery. The third comes while no sysfsd runs.
    sh("echo xid 45 31 >/proc/driver/gpusim; echo 'NVRM: Xid (PCI:0000:83:00): 79,' >/dev/kmsg
        systemctl stop sysfsd; echo xid 43 79 >/proc/driver/gpusim; systemctl start sysfsd")
    .ok();
    assert_eq!(lease.await_fault("gpu", "0000:43:00.0 has had Xid 79"), "open");
    assert_eq!(healthy(), [false, true, true, true]);
    sh("rm /run/gpugate/xids/0000:43:00.0; systemctl restart sysfsd").ok();

    sh("rdma link delete rxe1").ok();
    lease.await_fault("nic", "the NIC rxe1 is gone");
    sh("rdma link add rxe1 type rxe netdev d1").ok();
    lease.await_health();
    assert_eq!(healthy(), [true; 4]);
}
