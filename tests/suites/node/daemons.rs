//! The daemons as an operator meets them: sockets, refusals, confinement and metrics.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use integration::{sh, wait_until};

use crate::runtime::{Container, GPUS, Lease, Log, ask, prepare, read_json, spec};

#[test]
fn bad_requests_are_refused_with_their_cause_and_leave_nothing() {
    let _taken = Lease::new("taken", "--uverbs rxe0");
    for (request, cause) in [
        (r#"{"version":2,"command":"list"}"#, "has version 2, and this daemon speaks 1"),
        (r#"{"command":"list"}"#, "lacks"),
        (r#"{"version":1,"command":"format"}"#, "unknown variant"),
        (r#"{"version":1,"command":"remove","name":"../x"}"#, "is not a name"),
        (r#"{"version":1,"command":"create","gpu":["0"]}"#, "unknown field"),
        (r#"{"version":1,"command":"create","gpus":["9"]}"#, "there is no GPU"),
        (r#"{"version":1,"command":"create","name":"taken","nics":["rxe1"]}"#, "already"),
        ("GET / HTTP/1.0\n", "line 1 column 1"),
    ] {
        for daemon in ["cused", "sysfsd"] {
            let reply = ask(daemon, request);
            assert!(reply.contains(r#""error":"#) && reply.contains(cause), "{request}: {reply}");
        }
    }
    sh("cused lease create --uverbs rxe1 --caps verbs-raw").ends(125, &["cused.privileged"]);
    sh("cused serve").ends(125, &["another cused serves in /run/gpugate already"]);
    let left = sh("ls /run/gpugate/{views,workers} /dev/gpugate | grep -v : | sort -u").ok();
    assert_eq!(left, "\ntaken\n");

    // The second user gets past the files' modes.
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    for user in [nobody, &format!("{nobody} --inh-caps +dac_override --ambient-caps +dac_override")]
    {
        sh(&format!("{user} /usr/bin/cused lease list")).ends(125, &["only root may"]);
    }
}

#[test]
fn a_new_table_reaches_leases_and_the_profile_and_a_damaged_one_stops_nothing() {
    const PROFILE: &str = "/run/gpugate/seccomp.json";
    const DIR: &str = "/etc/gpugate/nvidia";
    prepare();
    let (log, old) = (Log::from_now(), read_json(PROFILE));
    sh(&format!("mkdir -p {DIR}; echo '{{' >{DIR}/cut.json; systemctl restart cused")).ok();
    sh("cused serve --check").ends(125, &["cut.json: EOF"]);
    sh("simulate-gpus 4 550 version=600.10; cused lease create new --gpu 0")
        .ends(125, &["`cused nvidia-table --fetch`"]);

    // This driver has a UVM ioctl far from the others.
    let table = concat!(env!("CARGO_MANIFEST_DIR"), "/../capabilities/tables/550.163.01.json");
    let edit = r#"s/550.163.01/600.10/; s/"uvm": {/& "UVM_NEW": {"number":"0x700"},/"#;
    sh(&format!("sed '{edit}' {table} >{DIR}/new; mv {DIR}/new {DIR}/new.json")).ok();
    wait_until("the profile has the new table", || read_json(PROFILE) != old);
    let lease = Lease::new("new", "--gpu 0");

    // The lease still needs that ioctl trapped once its table is gone.
    sh(&format!("rm -r {DIR}")).ok();
    wait_until("the daemon has seen it go", || log.text().matches("have changed").count() == 2);
    let mut spec = spec(&[&lease]);
    spec["linux"]["seccomp"] = read_json(PROFILE);
    let shared = Container::start("new", &spec).exec("gpu-client share");
    drop(lease);
    sh("simulate-gpus 4").ok();
    assert!(shared.ok().contains("shared"));
    assert!(log.text().contains(&format!("ignoring a table: {DIR}/cut.json: EOF")));
}

fn scrape(port: u16) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("# EOF\n"), "{reply}");
    reply
}

#[test]
fn each_process_is_confined_and_metrics_are_served_only_on_request() {
    prepare();
    assert_eq!(sh("ss -Hltnp | grep -c -e cused -e sysfsd || true").ok(), "0\n");
    let file = "/etc/gpugate/config.yaml";
    let config = fs::read_to_string(file).unwrap();
    fs::write(file, config.replace("# metrics:", "metrics:")).unwrap();
    sh("systemctl restart sysfsd cused").ok();
    fs::write(file, config).unwrap();

    let lease = Lease::new("counted", "--gpu 0 --uverbs rxe0");
    let script = format!("{GPUS}; ibv_devinfo; cat /sys/class/net/lo/mtu");
    Container::start("counted", &spec(&[&lease])).exec(&script).ok();
    let metrics = scrape(9410) + &scrape(9411);
    let figure = |name: &str| -> u64 {
        let line = metrics.lines().find(|line| line.starts_with(name)).expect(&metrics);
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let verdicts = ["in-caller", "forwarded", "denied"]
        .map(|it| figure(&format!(r#"gpugate_requests_total{{lease="counted",verdict="{it}"}}"#)));
    assert!(verdicts[0] > 0 && verdicts[1] > 0, "{metrics}");
    let timed = figure(r#"gpugate_request_seconds_bucket{le="+Inf",lease="counted"}"#);
    assert_eq!(verdicts.iter().sum::<u64>(), timed);
    assert_eq!((figure("gpugate_views"), figure(r#"gpugate_leases{state="open"}"#)), (1, 1));
    assert!(figure("gpugate_live_read_seconds_count") > 0);

    let worker = &lease.show()["worker_pid"];
    sh(&format!("kill -STOP {worker}")).ok();
    lease.await_fault("worker", &format!("run `kill -CONT {worker}`"));
    let metrics = scrape(9411);
    sh(&format!("kill -CONT {worker}")).ok();
    for line in [r#"leases{state="closed"} 1"#, r#"faults{lease="counted",kind="worker"} 1"#] {
        assert!(metrics.contains(line), "{metrics}");
    }

    let status = sh(&format!(
        "for pid in $(systemctl show --value -p MainPID sysfsd cused) {worker} $(pgrep -P {worker}); do
           grep -hE '^(CapEff|NoNewPrivs|Seccomp):' /proc/$pid/task/*/status | sort -u | cut -f 2 | xargs
         done; systemctl restart sysfsd cused"
    ));
    let kept = ["0000000000280000", "00000100082c01e6", "0000010000080006", "0000000008280000"];
    let uvm_init = "0000000000000000 1 2\n";
    assert_eq!(status.ok(), kept.map(|set| format!("{set} 1 2\n")).concat() + uvm_init);
}
