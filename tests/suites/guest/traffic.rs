//! Unmodified RDMA programs, through a lease.

use integration::{Ran, Running, sh, wait_until};

use crate::{AS_NOBODY, BUILT, LEASE, assert_lines, public_copy};

/// Runs each end in a lease of its own, and gives the client's output.
fn exchange(server: &str, is_listening: &str, client: &str) -> String {
    let server = Running::start(&format!("exec {LEASE} {server}"));
    wait_until("the server listens", || sh(is_listening).status == 0);
    let client = sh(&format!("{LEASE} {client}")).ends(0, &[]);
    assert_no_log(&client);
    assert_no_log(&server.finish().ends(0, &[]));
    client.stdout
}

fn assert_no_log(end: &Ran) {
    assert!(!end.stderr.contains("cused:"), "{}", end.stderr);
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

/// Runs each command as a server and as its client, every pair at once.
/// `listen` and `connect` are the options that name a port. Gives the clients' outputs.
fn exchanges(commands: &[String], [listen, connect]: [&str; 2]) -> Vec<String> {
    // As root on the bare device, they could lock any amount.
    let start =
        |command: String| Running::start(&format!("ulimit -l unlimited; exec {LEASE} {command}"));
    let pairs = || commands.iter().zip(20_000..);
    let servers: Vec<Running> =
        pairs().map(|(command, port)| start(format!("{command} {listen} {port}"))).collect();
    let clients: Vec<Running> = pairs()
        .map(|(command, port)| {
            let is_listening = format!("ss -Hltn sport = {port} | grep -q .");
            wait_until(&format!("`{command}` listens"), || sh(&is_listening).status == 0);
            start(format!("{command} {connect} {port} 192.0.2.1"))
        })
        .collect();
    let ends = clients.into_iter().chain(servers).map(|end| end.finish().ends(0, &[]));
    let ends: Vec<Ran> = ends.inspect(assert_no_log).collect();
    ends.into_iter().take(commands.len()).map(|client| client.stdout).collect()
}

#[track_caller]
fn assert_each_has_a_row(outputs: Vec<String>, row: [&str; 2]) {
    for output in outputs {
        assert!(output.lines().any(|line| line.split_whitespace().take(2).eq(row)), "{output}");
    }
}

#[test]
fn perftest() {
    let tools = ["send_bw", "send_lat -c UD", "write_bw", "write_lat", "read_bw", "read_lat"];
    // Without -x, a tool first queries all 1,024 GIDs, which is slow. One shows that this works.
    let gid = |tool| if tool == "send_bw" { "" } else { "-x 1" };
    let commands = tools.map(|tool| format!("ib_{tool} {} -F -s 1024 -n 20", gid(tool)));
    // They poll, so more at once would starve each other.
    for two in commands.chunks(2) {
        assert_each_has_a_row(exchanges(two, ["-p", "-p"]), ["1024", "20"]);
    }
}

/// Its third kind of endpoint, `rdm`, fails on bare soft-RoCE too.
#[test]
fn fi_pingpong() {
    let commands = ["msg -d rxe0", "dgram -d rxe0-dgram"]
        .map(|endpoint| format!("fi_pingpong -p verbs -c -S 64 -I 10 -e {endpoint}"));
    assert_each_has_a_row(exchanges(&commands, ["-B", "-P"]), ["64", "10"]);
}

/// Its UD transport hangs on bare soft-RoCE too.
#[test]
fn ucx_perftest() {
    let commands = ["put_lat -x rc_verbs", "am_lat -x rc_verbs"]
        .map(|test| format!("env UCX_IB_GID_INDEX=1 ucx_perftest -d rxe0:1 -w 5 -n 20 -t {test}"));
    assert_each_has_a_row(exchanges(&commands, ["-p", "-p"]), ["Final:", "20"]);
}

#[test]
fn the_memlock_limit_is_the_jobs_own() {
    let job = format!("{AS_NOBODY} {} memlock", public_copy(&format!("{BUILT}/library")));
    for runner in ["", LEASE] {
        assert_lines(
            &sh(&format!("{runner} {job}")).ok(),
            &[
                "over the limit: ENOMEM",
                "up to the limit: ok",
                "one more page: ENOMEM",
                "once the rest is freed: ok",
            ],
        );
    }
}

/// Only libmlx5 can go on from there, which `tests/rdma_core.rs` has it do.
#[test]
fn ibv_import_device_finds_the_nic_of_a_promoted_fd() {
    for runner in ["", LEASE] {
        assert_eq!(sh(&format!("{runner} {BUILT}/library import")).ok(), "import: EOPNOTSUPP\n");
    }
}

#[test]
fn rping() {
    let listening = "rdma resource show cm_id | grep -q LISTEN";
    let output =
        exchange("rping -s -V -a 192.0.2.1 -C 10", listening, "rping -c -V -v -a 192.0.2.1 -C 10");
    assert_eq!(output.matches("ping data: rdma-ping-").count(), 10, "{output}");
}
