//! Netdevs, CPUs and NICs that change while a container runs.

use integration::{sh, wait_until};
use serde_json::json;

use crate::runtime::{Container, Lease, Settings, ask, in_host_network, spec};

/// Runs a script when it is dropped, so that a failed test leaves the devices as they were.
struct Finally(&'static str);

impl Drop for Finally {
    fn drop(&mut self) {
        sh(self.0);
    }
}

#[test]
fn a_container_keeps_its_own_netdevs_and_cpus() {
    crate::runtime::prepare();
    let _finally = Finally("rdma link delete rxe2; echo 1 >/sys/devices/system/cpu/cpu1/online");
    // It brings the function of eth0 into the view. That of eth1 stays out.
    sh("rdma link add rxe2 type rxe netdev eth0").ok();
    let lease = Lease::new("net", "--uverbs rxe2");
    sh("rdma link delete rxe2").ok();
    let container = Container::start("net", &spec(&[&lease]));
    assert_eq!(container.exec("ls /sys/class/net").ok(), "lo\n");

    let function = sh("realpath /sys/class/net/eth0/device").ok();
    let function = function.trim();
    sh(&format!(
        "ip link set eth0 mtu 1400 netns {0}; ip link set eth1 name moved netns {0}
         echo 0 >/sys/devices/system/cpu/cpu1/online",
        container.pid()
    ))
    .ok();
    let output = container.exec(&format!(
        "cd /sys/class/net; echo *; realpath eth0/device moved moved/subsystem; ls {function}/net
         cat eth0/mtu moved/statistics/rx_bytes /sys/devices/system/cpu/online; ls moved/device 2>&1 || true"
    ));
    assert_eq!(
        output.ok(),
        format!(
            "eth0 lo moved\n{function}\n/sys/devices/virtual/net/moved\n/sys/class/net\neth0\n1400\n0\n0\n\
             ls: cannot access 'moved/device': No such file or directory\n"
        )
    );
    drop(container);
    wait_until("the netdevs are the host's again", || {
        sh("ip link set moved name eth1").status == 0
    });
}

#[test]
fn a_nic_that_registers_again_is_followed_and_its_old_numbers_are_not() {
    let lease = Lease::new("again", "--uverbs rxe1");
    let container = Container::start("again", &in_host_network(spec(&[&lease])));
    let _finally = Finally(
        "rdma link delete stranger; rdma link delete rxe1; rdma link add rxe1 type rxe netdev d1",
    );
    let guid = "ibv_devinfo -d rxe1 | grep node_guid";
    let before = sh(guid).ok();

    sh("rdma link delete rxe1; rdma link add stranger type rxe netdev eth1").ok();
    assert_eq!(sh("cat /sys/class/infiniband_verbs/uverbs1/ibdev").ok(), "stranger\n");
    container.exec(": </dev/infiniband/uverbs1").ends(1, &["No such device or address"]);

    sh("rdma link add rxe1 type rxe netdev d1").ok();
    let output = container.exec(&format!("{guid}; cat /sys/class/infiniband/rxe1/ports/1/state"));
    assert_eq!(output.ok(), before + "4: ACTIVE\n");
}

#[test]
fn a_renamed_nic_stays_its_leases_through_restarts() {
    let lease = Lease::new("renamed", "--uverbs rxe1");
    let container = Container::start("renamed", &in_host_network(spec(&[&lease])));
    let _finally = Finally(
        "ip link delete d3; timeout 20 sh -c 'until rdma dev set rxe_new name rxe1; do sleep 0.2; done'",
    );
    let seen = "cd /sys/class/infiniband; ls; cat */ports/1/state; ibv_devinfo | grep node_guid";
    let before = container.exec(seen).ok();
    let identity_of = |name: &str| {
        let reply = ask("sysfsd", r#"{"version":1,"command":"devices"}"#);
        serde_json::from_str::<serde_json::Value>(&reply).unwrap()["ok"]["nic_identities"][name]
            .take()
    };
    let identity = identity_of("rxe1");

    sh("rdma dev set rxe1 name rxe_new; ip link add d3 type dummy; rdma link add rxe1 type rxe netdev d3
        systemctl restart sysfsd cused")
    .ok();
    assert_eq!(container.exec(seen).ok(), before);
    wait_until("the lease has the new name", || lease.show()["nics"] == json!(["rxe_new"]));

    // As the device plugin asks, from a list of devices that is out of date.
    let late = Lease::new("late", &format!("--uverbs {identity}"));
    assert_eq!(late.show()["nics"], json!(["rxe_new"]));

    drop(container);
    let worker = lease.show()["worker_pid"].take();
    sh(&format!("kill -KILL {worker}")).ok();
    wait_until("the lease has a new worker", || {
        let now = lease.show()["worker_pid"].take();
        now != worker && now.is_number()
    });
    // A lease keeps its view under a new worker; a later lease has the new name.
    let container = Container::start("reopened", &in_host_network(spec(&[&lease])));
    assert_eq!(container.exec(seen).ok(), before);
    let container = Container::start("late", &in_host_network(spec(&[&late])));
    assert_eq!(container.exec(seen).ok(), before.replace("rxe1", "rxe_new"));
}

#[test]
fn the_operator_decides_on_umad_and_rdma_cm() {
    // Other tests move rxe1 between namespaces, after which the kernel serves no MADs on it.
    let nodes = |lease: &Lease| {
        let edits = lease.show()["edits"].take();
        assert_eq!(edits["env"]["NCCL_GIN_TYPE"], "2");
        let paths =
            edits["nodes"].as_array().unwrap().iter().map(|node| node["path"].as_str().unwrap());
        Vec::from_iter(paths).join(" ").replace("/dev/infiniband/", "")
    };
    assert_eq!(nodes(&Lease::new("plain", "--uverbs rxe0")), "uverbs0 rdma_cm");
    assert_eq!(nodes(&Lease::new("withheld", "--uverbs rxe0 --withhold-rdma-cm")), "uverbs0");
    sh("cused lease create --uverbs rxe0 --caps umad").ends(125, &["cused.privileged"]);

    let _settings = Settings::of_cused(&["privileged: [umad]", "withhold_rdma_cm: true"]);
    let lease = Lease::new("umad", "--uverbs rxe0 --caps umad");
    let container = Container::start("umad", &in_host_network(spec(&[&lease])));
    let seen = container.exec(
        ": <>/dev/infiniband/umad0; cd /dev/infiniband; echo *; cd /sys/class; echo infiniband_mad/* misc/*",
    );
    assert_eq!(
        seen.ok(),
        "umad0 uverbs0\ninfiniband_mad/abi_version infiniband_mad/umad0 misc/*\n"
    );
    let agent = container.exec(concat!(env!("OUT_DIR"), "/umad /dev/infiniband/umad0")).ok();
    assert_eq!(agent, "open: ok\npkey: ok\nregister: ok\nregister2: ok\nunregister: ok\n");
}

#[test]
fn in_exclusive_mode_opens_and_ports_follow_the_ibdev() {
    crate::runtime::prepare();
    sh("test -d /sys/module/movable || insmod /run/guest-kernel/movable/movable.ko").ok();
    // The kernel refuses until earlier tests' namespaces are gone.
    wait_until("the mode is set", || sh("rdma system set netns exclusive").status == 0);
    let _finally = Finally(
        "for _ in $(seq 100); do rdma system set netns shared && break; sleep 0.2; done; ip link set d1 up",
    );
    let lease = Lease::new("moved", "--uverbs rxe1");
    let container = Container::start("moved", &spec(&[&lease]));
    container.exec(": </dev/infiniband/uverbs1").ends(1, &["Operation not permitted"]);

    sh(&format!(
        "ip netns attach moved {}; rdma dev set rxe1 netns moved; ip netns delete moved
         test ! -e /sys/class/infiniband/rxe1",
        container.pid()
    ))
    .ok();
    let state = "cat /sys/class/infiniband/rxe1/ports/1/state; ibv_devinfo | grep -o 'PORT_[A-Z]*'";
    assert_eq!(container.exec(state).ok(), "4: ACTIVE\nPORT_ACTIVE\n");
    sh("ip link set d1 down").ok();
    assert_eq!(container.exec(state).ok(), "1: DOWN\nPORT_DOWN\n");
    drop(container);
    wait_until("it is the host's again", || sh("test -e /sys/class/infiniband/rxe1").status == 0);
}
