//! Unmodified RDMA programs, through a lease.

use integration::{Running, sh, wait_until};

use crate::{AS_NOBODY, LEASE};

/// Runs each end in a lease of its own, and gives the client's output.
fn exchange(server: &str, is_listening: &str, client: &str) -> String {
    let server = Running::start(&format!("exec {LEASE} {server}"));
    wait_until("the server listens", || sh(is_listening).status == 0);
    let client = sh(&format!("{LEASE} {client}")).ends(0, &[]);
    for end in [&client, &server.finish().ends(0, &[])] {
        assert!(!end.stderr.contains("cused:"), "{}", end.stderr);
    }
    client.stdout
}

const ON_TCP: &str = "ss -Hltn sport = 18515 | grep -q .";

#[test]
fn ibv_devinfo_prints_what_it_does_on_the_bare_device() {
    for (name, ibdev) in [("uverbs0", "rxe0"), ("rxe1", "rxe1")] {
        let bare = sh(&format!("ibv_devinfo -v -d {ibdev}")).ok();
        assert!(bare.contains("PORT_ACTIVE"));
        assert_eq!(sh(&format!("cused run --uverbs {name} -- ibv_devinfo -v")).ok(), bare);
    }
    assert_eq!(
        sh("cused run --uverbs rxe0 --uverbs rxe1 -- ibv_devinfo | sort").ok(),
        sh("ibv_devinfo | sort").ok()
    );
}

#[test]
fn ibv_rc_pingpong_with_events() {
    let command = "ibv_rc_pingpong -e -c -g 1 -n 200";
    // The client also shows that neither root nor the environment is needed.
    let output =
        exchange(command, ON_TCP, &format!("{AS_NOBODY} env -i /usr/bin/{command} 127.0.0.1"));
    assert!(output.contains("200 iters in"), "{output}");
}

#[test]
fn ib_write_bw() {
    let output = exchange("ib_write_bw -F -n 100", ON_TCP, "ib_write_bw -F -n 100 127.0.0.1");
    assert!(
        output.lines().any(|line| line.split_whitespace().take(2).eq(["65536", "100"])),
        "{output}"
    );
}

#[test]
fn rping() {
    let listening = "rdma resource show cm_id | grep -q LISTEN";
    let output =
        exchange("rping -s -V -a 192.0.2.1 -C 10", listening, "rping -c -V -v -a 192.0.2.1 -C 10");
    assert_eq!(output.matches("ping data: rdma-ping-").count(), 10, "{output}");
}
