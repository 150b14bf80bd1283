//! Containers that are checkpointed, and restored on other GPUs and NICs.

use std::fs;

use integration::cuda::Libcuda;
use integration::{Ran, sh, wait_until};
use serde_json::json;

use crate::engines::{AtEnd, MAKE_IMAGE, assert_leases_end};
use crate::runtime::{Container, Lease, Log, PODMAN, Settings, prepare, spec};

/// The container's `/shared`, through which the test gives orders and reads answers.
const SHARED: &str = "/run/shared";
/// Debian's crun is built without CRIU.
const RUNTIME: &str = "/usr/bin/gpugate-runtime";
const DEVICES: &str =
    "--device gpugate.io/gpu=2 --device gpugate.io/gpu=3 --device gpugate.io/nic=rxe0";

/// Bytes on two GPUs through real libcuda, a client that tries what is denied, and a shell.
const JOB: &str = r#"cd /shared
cuda-job keep >cuda.out 2>&1 &
gpu-client restored >client.out 2>&1 &
client=$!
while :; do
  if [ -e order ]; then . ./order >answer 2>&1; busybox rm -f order; fi
  sleep 0.5
done"#;

fn podman() -> String {
    format!("{PODMAN} --runtime={RUNTIME}")
}

fn read(name: &str) -> String {
    fs::read_to_string(format!("{SHARED}/{name}")).unwrap_or_default()
}

/// Has the container's first process run a script, and gives its output.
fn order(script: &str) -> String {
    fs::write(format!("{SHARED}/next"), script).unwrap();
    fs::rename(format!("{SHARED}/next"), format!("{SHARED}/order")).unwrap();
    wait_until("the order is done", || !fs::exists(format!("{SHARED}/order")).unwrap());
    read("answer")
}

/// A podman container that runs [`JOB`]. The node's libcuda is one that can move a process.
struct Job {
    _removal: AtEnd,
    _settings: Settings,
    _driver: AtEnd,
}

impl Job {
    fn start(options: &str) -> Self {
        prepare();
        let driver = AtEnd("simulate-gpus 4".to_owned());
        let libcuda = Libcuda::compat(595).compat_dir().unwrap();
        let settings = Settings::of_cused(&[&format!("nvidia_dirs: [{libcuda}]")]);
        let podman = podman();
        let removal = AtEnd(format!(
            "{podman} rm --force --time 0 job; {podman} rmi --force small; rm -f /run/job.tar
             cused lease remove --all --force"
        ));
        sh(&format!("simulate-gpus 4 535; rm -rf {SHARED} /run/small; mkdir -m 777 {SHARED}")).ok();
        fs::write(format!("{SHARED}/job"), JOB).unwrap();
        sh(&format!(
            "{MAKE_IMAGE} /run/small; tar -C /run/small -c . | {podman} import --quiet - small
             {podman} run --detach --name job --network host --volume {SHARED}:/shared \
                 {DEVICES} {options} small /bin/sh /shared/job"
        ))
        .ok();
        wait_until("the job has its GPUs", || read("cuda.out").contains("waiting for check"));
        wait_until("the client is idle", || read("client.out").contains("round 1 is over"));
        Self { _removal: removal, _settings: settings, _driver: driver }
    }

    /// Asserts that the first processes still have their bytes, their names and their filter, and
    /// that they are on these GPUs and that NIC's network.
    #[track_caller]
    fn assert_is_on(&self, minors: [u8; 2], network: u8) {
        let [cuda, client] = ["cuda.out", "client.out"].map(|name| read(name).len());
        let listed = order(
            "echo >check; kill -USR1 $client; echo /dev/nvidia[0-9] /dev/infiniband/uverbs*
             sed -n 's/.*Minor:.*\\(.\\)$/\\1/p' /proc/driver/nvidia/gpus/*/information | xargs
             cat /sys/class/infiniband/*/ports/1/state; grep -c 'infiniband/rxe./ports ' /proc/mounts",
        );
        let names = "/dev/nvidia2 /dev/nvidia3 /dev/infiniband/uverbs0";
        assert!(
            [2, 3].map(|it| format!("{names}\n{it} {}\n4: ACTIVE\n1\n", 5 - it)).contains(&listed),
            "{listed}"
        );

        let digits = minors.map(|minor| (minor + 1).to_string());
        let answer = |name: &str, start: usize, end: &str| {
            wait_until(&format!("{name} has {end:?}"), || {
                let text = read(name);
                assert!(!text.contains("FAILED"), "{text}");
                text[start..].contains(end)
            });
            read(name)[start..].to_owned()
        };
        let bytes = digits.each_ref().map(|it| format!("bytes on GPU-{it}{it}\n")).concat();
        assert_eq!(answer("cuda.out", cuda, "check\n"), bytes + "waiting for check\n");
        let round = answer("client.out", client, "is over");
        // 0x56 is the driver's own refusal.
        let gpu = |node, it: &String| {
            format!("/dev/nvidia{node}: GPU-{}, mapped, registers 0x56\n", it.repeat(8))
        };
        let nic = |who| format!("uverbs0, {who}: network {network}, registered, raw queue EPERM\n");
        for line in [gpu(2, &digits[0]), gpu(3, &digits[1]), nic("child"), nic("parent")] {
            assert!(round.contains(&line), "{line:?} is not in\n{round}");
        }
    }

    fn move_to(&self, devices: &str) -> Ran {
        let flags = PODMAN.replacen("podman", "", 1).replace(" --", " --podman=--");
        sh(&format!("cused lease move job {devices} {flags}"))
    }
}

#[test]
fn podman_restores_a_cuda_container_on_a_node_that_has_never_seen_it() {
    let (job, podman) = (Job::start(""), podman());
    sh(&format!("{podman} container checkpoint --export /run/job.tar --compress none job")).ok();
    assert_leases_end();
    sh(&format!(
        "{podman} rm job; systemctl stop cused sysfsd; rm -r /var/lib/gpugate
         simulate-gpus 4 535 node=7; systemctl start sysfsd cused"
    ))
    .ok();
    let _neighbour = Lease::new("neighbour", "--gpu 3 --uverbs rxe0");
    let flags = "--runtime-flag gpugate-gpu=0,1 --runtime-flag gpugate-uverbs=rxe1";
    let log = Log::from_now();
    let ran = sh(&format!("{podman} {flags} container restore --import /run/job.tar"));
    assert_eq!(ran.status, 0, "{}{}", ran.stderr, log.text());
    job.assert_is_on([0, 1], 198);
}

#[test]
#[ignore = "it runs by name, in the suite moves"]
fn a_users_read_only_container_with_a_terminal_is_restored_and_can_start_afresh() {
    let (job, podman) = (Job::start("--read-only --user 1000 --passwd=false --tty"), podman());
    sh(&format!("{podman} container checkpoint --leave-running job")).ok();
    job.assert_is_on([2, 3], 192);
    let restore = format!(
        "{podman} --runtime-flag gpugate-map=2=1,3=0 container restore --import /run/job.tar"
    );
    sh(&format!("{podman} container checkpoint --export /run/job.tar job; {podman} rm job")).ok();
    // CRIU would take it out from under its device rules.
    let log = Log::from_now();
    sh(&format!("{restore} --name other")).ends(125, &[]);
    wait_until("the log says why", || log.text().contains("restore it under its old name"));
    sh(&format!("{podman} rm --force other; {restore}")).ok();
    job.assert_is_on([1, 0], 192);
    assert_eq!(sh(&format!("{podman} exec job gpu-client pin")).ok(), "pin: 0\n");

    let _neighbour = Lease::new("neighbour", "--gpu 0 --uverbs rxe1");
    sh(&format!("{podman} stop --time 0 job; rm {SHARED}/*.out; {podman} start job")).ok();
    wait_until("the job has begun again", || {
        read("cuda.out").contains("waiting") && read("client.out").contains("round 1 is over")
    });
    job.assert_is_on([2, 3], 192);
}

/// Stands in for runc. It runs `/run/before-COMMAND` once, before that command.
const FAULTY_RUNC: &str = r#"#!/bin/sh
for word; do
  script=/run/before-$word
  if [ -f "$script" ] && [ "$2" != --help ]; then mv "$script" /run/fault && . /run/fault; fi
done
exec /usr/sbin/runc.real "$@""#;

#[test]
#[ignore = "it runs by name, in the suite moves"]
fn a_move_that_fails_at_any_step_leaves_the_container_running() {
    const STAYS: &str = "goes on where it was";
    const TARGET: &str = "--gpu 0,1 --uverbs rxe1";
    let job = Job::start("");
    let _runc = AtEnd("mv /usr/sbin/runc.real /usr/sbin/runc".to_owned());
    sh("cp /usr/sbin/runc /usr/sbin/runc.real; rm /usr/sbin/runc").ok();
    fs::write("/usr/sbin/runc", FAULTY_RUNC).unwrap();
    sh("chmod +x /usr/sbin/runc").ok();

    job.move_to("--gpu 0").ends(125, &[STAYS, "too few GPUs"]);
    job.assert_is_on([2, 3], 192);
    for (holder, ready, cause) in [
        ("sleep 1d </dev/infiniband/uverbs0", "", "holds /dev/infiniband/uverbs0"),
        // The job is locked by then.
        ("sleep 1d </dev/nvidia3", "", "cuCheckpointProcessLock failed"),
        // Its GPU state is put away by then.
        ("cuda-job hold </dev/nvidia3", "waiting for done", "holds /dev/nvidia3;"),
    ] {
        order(&format!("{holder} >holder.out & holder=$!"));
        wait_until("the holder is ready", || read("holder.out").contains(ready));
        job.move_to(TARGET).ends(125, &[STAYS, cause]);
        order("kill -KILL $holder; wait $holder");
        job.assert_is_on([2, 3], 192);
    }
    let inside = "nsenter --mount --target $(pgrep -x cuda-job)";
    let remove_lease = "cused lease list | awk '/rxe1/ { print $1 }' | xargs cused lease remove";
    for (command, fault, cause) in [
        ("checkpoint", "sed -i /skip-mnt/d $CRIU_CONFIG_FILE", "the runtime's checkpoint failed"),
        ("restore", "sed -i /external/d $CRIU_CONFIG_FILE", "the runtime's restore failed"),
        // The runtime is asked for the processes once CRIU is done.
        ("ps", remove_lease, "the container's lease is gone"),
        ("ps", &format!("{inside} busybox mount --bind /dev/null /dev/nvidia2"), "make the node"),
        (
            "ps",
            "prlimit --nofile=20 --pid $(pgrep -x cuda-job)",
            "cuCheckpointProcessRestore failed",
        ),
    ] {
        fs::write(format!("/run/before-{command}"), format!("{fault} >&2")).unwrap();
        let log = Log::from_now();
        let said = job.move_to(TARGET).ends(125, &[STAYS]).stderr + &log.text();
        assert!(said.contains(cause), "{said}");
        job.assert_is_on([2, 3], 192);
    }

    job.move_to(TARGET).ok();
    job.assert_is_on([0, 1], 198);
    job.move_to("--map 2=3,3=0").ok();
    job.assert_is_on([3, 0], 198);
}

#[test]
#[ignore = "it runs by name, in the suite moves"]
fn runc_restores_a_container_on_a_lease_from_its_manifest() {
    let old = Lease::new("old", "--gpu 2 --uverbs rxe0");
    let mut bundle = spec(&[&old]);
    let script = "until test -e /go; do sleep 0.5; done; rm /go; ls /dev/nvidia[0-9]
        nvidia-smi -L | grep -o GPU-.; ibv_devinfo | grep -o 'rxe.'; gpu-client pin
        ls /sys/class/net; exit 42";
    bundle["process"]["args"] =
        json!(["sh", "-c", format!("exec >/out 2>&1 </dev/null; {script}")]);
    let _container = Container::start("job", &bundle);
    let runtime = format!("{RUNTIME} --systemd-cgroup");
    sh(&format!(
        "cd /run; rm -rf images; cused lease save old -o old.json
         {runtime} checkpoint --image-path images job; cmp old.json images/manifest.json"
    ))
    .ok();

    let restore = |lease: &str| {
        format!(
            "exec {runtime} --gpugate-lease {lease} restore --image-path /run/images -b /run/bundles/job job"
        )
    };
    let _plain = Lease::new("plain", "--gpu 0 --uverbs rxe1");
    sh(&restore("plain")).ends(125, &["lack the container's names", "--restore"]);
    sh("cused lease restore /run/old.json --lease new --gpu 0 --uverbs rxe1").ok();
    let _new = Lease("new");
    sh(&format!("touch /run/image/root/go; {}", restore("new"))).ends(42, &[]);
    let output = fs::read_to_string("/run/image/root/out").unwrap();
    assert_eq!(output, "/dev/nvidia2\nGPU-1\nrxe1\npin: 0\nlo\n");
    // The lease's own view is still whole.
    assert_eq!(sh("ls /run/gpugate/views/new/class/net | grep -x lo").ok(), "lo\n");
}

#[test]
fn a_lease_keeps_its_manifests_names_under_a_new_worker() {
    let old = Lease::new("old", "--gpu 2 --uverbs rxe0 --caps compute,utility,graphics");
    sh("cused lease save old -o /run/old.json").ok();
    sh("sed s/graphics/profiling/ /run/old.json >/run/more.json
        cused lease create --restore /run/more.json")
    .ends(125, &["the job had profiling, which a manifest cannot grant"]);
    let new = Lease::new("new", "--restore /run/old.json --gpu 0,1 --uverbs rxe1");
    let before = new.show();
    assert_eq!(before["capabilities"], old.show()["capabilities"]);
    sh(&format!("kill -KILL {}", before["worker_pid"])).ok();
    wait_until("it has a new worker", || {
        let now = new.show();
        now["state"] == "open" && now["worker_pid"] != before["worker_pid"]
    });
    let seen = Container::start("job", &spec(&[&new])).exec(
        "ls /dev/nvidia[0-9]; grep -h Minor /proc/driver/nvidia/gpus/*/information
         nvidia-smi -L | grep -o GPU-.; cat /sys/class/infiniband_verbs/uverbs0/ibdev",
    );
    assert_eq!(seen.ok(), "/dev/nvidia2\nDevice Minor: \t 2\nGPU-1\nrxe1\n");
}
