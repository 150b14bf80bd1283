//! Leases that come back on other devices, with and without CRIU.

use std::fs;

use integration::cuda::Libcuda;
use integration::{Running, sh};
use tempfile::TempDir;

use crate::{assert_driver_is_idle, four_gpus, simulate};

/// A directory for manifests and images, in which scripts run.
struct Place(TempDir);

impl Place {
    /// With `saved.json`, the manifest of a lease of these devices.
    fn with_manifest(devices: &str) -> Self {
        let place = Self(TempDir::new().unwrap());
        place.sh(&format!("cused run {devices} --save-manifest saved.json -- true")).ok();
        place
    }

    fn start(&self, script: &str) -> Running {
        Running::start(&format!("cd {}; {script}", self.0.path().display()))
    }

    fn sh(&self, script: &str) -> integration::Ran {
        self.start(script).finish()
    }
}

/// The simulated GPU with this minor on the host of that number.
fn uuid(minor: u8, host: u8) -> String {
    let digits = (minor + 1).to_string().repeat(30);
    format!(
        "GPU-{}-{}-{}-{}-{}{host:02x}",
        &digits[..8],
        &digits[..4],
        &digits[..4],
        &digits[..4],
        &digits[..10]
    )
}

/// Each minor that real nvidia-smi reports, with its UUID, by minor.
const REPORTED: &str = r#"sh -c "nvidia-smi -q | sed -En 's/ *(GPU UUID|Minor Number) *: //p' | paste - - | sort -k2""#;

fn reported(minors_and_uuids: &[(u8, String)]) -> String {
    minors_and_uuids.iter().map(|(minor, uuid)| format!("{uuid}\t{minor}\n")).collect()
}

/// Waits for the end of a round of the job, and asserts which devices it reached in it.
#[track_caller]
fn assert_round(job: &mut Running, round: u32, gpus: [u8; 2], network: u8) {
    let output = job.await_output(&format!("round {round} is over"));
    let mut lines: Vec<&str> = output
        .lines()
        .rev()
        .skip_while(|line| !line.starts_with("round"))
        .skip(1)
        .take(4)
        .collect();
    lines.sort_unstable();
    // 0x56 is the driver's own refusal.
    let gpu = |node, minor| {
        format!("/dev/nvidia{node}: {}, mapped, registers 0x56", &uuid(minor, 0)[..12])
    };
    let nic = |who| format!("uverbs0, {who}: network {network}, registered, raw queue EPERM");
    assert_eq!(lines, [gpu(2, gpus[0]), gpu(3, gpus[1]), nic("child"), nic("parent")], "{output}");
}

#[test]
fn criu_restores_a_job_on_other_devices_again_and_again() {
    four_gpus();
    let place = Place(TempDir::new().unwrap());
    let save = |job: Running, name: &str| {
        place
            .sh(&format!("cused lease save --pid {} -o {name}.json --images {name}", job.pid()))
            .ok();
        job.finish().ends(137, &[]);
    };
    let restore = |name: &str, options: &str| {
        let mut job =
            place.start(&format!("exec cused lease restore {name}.json --images {name} {options}"));
        job.await_output("the job is running again");
        job.signal("SIGUSR1");
        job
    };

    let mut job =
        place.start("exec cused run --gpu 2 --gpu 3 --uverbs rxe0 -- setsid gpu-client restored");
    assert_round(&mut job, 1, [2, 3], 192);
    save(job, "first");

    // Another lease takes the device numbers that the first one had.
    let mut neighbour =
        place.start("exec cused run --uverbs rxe0 -- sh -c 'echo ready; exec sleep 600'");
    neighbour.await_output("ready");
    let mut job = restore("first", "--gpu 0 --gpu 1 --uverbs rxe1");
    assert_round(&mut job, 2, [0, 1], 198);
    neighbour.signal_and_wait("SIGTERM");
    let process = sh("pgrep -ox gpu-client").ok();
    let status = sh(&format!("cat /proc/{0}/status /proc/{0}/cgroup", process.trim())).ok();
    for line in ["Seccomp:\t2", "CapEff:\t00000000a80425fb", &format!("gpugate-{}", job.pid())] {
        assert!(status.contains(line), "{line:?} is not in\n{status}");
    }
    save(job, "second");

    // The driver is loaded afresh, as on another node.
    simulate("4 550 node=7");
    let mut job = restore("second", "--map 2=3,3=0 --uverbs rxe0");
    assert_round(&mut job, 3, [3, 0], 192);
    job.signal("SIGTERM");
    job.finish().ends(42, &["denied NV2080_CTRL_CMD_GPU_EXEC_REG_OPS", "raw packet"]);

    let listed = place
        .sh(&format!("cused run --restore second.json --gpu 0 --gpu 1 --uverbs rxe1 -- {REPORTED}"))
        .ok();
    assert_eq!(listed, reported(&[(2, uuid(0, 7)), (3, uuid(1, 7))]));
}

#[test]
fn a_cuda_job_finds_its_bytes_and_its_gpu_after_each_move() {
    simulate("4 535");
    let place = Place(TempDir::new().unwrap());
    let libcuda = Libcuda::compat(595).environment();
    let mut job =
        place.start(&format!("{libcuda} exec cused run --gpu 2 -- setsid cuda-job moved moved"));
    let mut output = String::new();
    // It is saved once and restored once under each isolation.
    for (name, minor, isolation) in [("first", 0, "direct"), ("second", 3, "strict")] {
        job.await_output("waiting for moved");
        place
            .sh(&format!("cused lease save --pid {} -o {name}.json --images {name}", job.pid()))
            .ok();
        let ran = job.finish().ends(137, &[]);
        assert!(!ran.stderr.contains("denied"), "{}", ran.stderr);
        output += &ran.stdout;
        assert_driver_is_idle();
        fs::write(place.0.path().join("moved"), uuid(minor, 0)[4..].replace('-', "")).unwrap();
        job = place
            .start(&format!("exec cused lease restore {name}.json --images {name} --gpu {minor} --isolation {isolation}"));
    }
    let ran = job.finish().ends(0, &[]);
    assert!(!ran.stderr.contains("denied"), "{}", ran.stderr);
    let at = |uuid, place| format!("GPU-{uuid}, by the id 0000:83:00.0, is at 0000:{place}:00.0\n");
    let moves = [[at(33, 83), at(11, 43)], [at(11, 43), at(44, 85)]];
    let moves = moves.map(|[from, to]| format!("{from}waiting for moved\n{to}moved: ok\n"));
    assert_eq!(output + &ran.stdout, format!("CUDA 13.2\n{}", moves.concat()));
    assert_driver_is_idle();
}

#[test]
fn a_save_and_a_restore_move_a_jobs_gpu_state_by_themselves() {
    simulate("4 535");
    let place = Place(TempDir::new().unwrap());
    let libcuda = Libcuda::compat(595).environment();
    let assert_is_on = |job: &mut Running, gpus: [u8; 2]| {
        place.sh("touch check; while test -e check; do sleep 0.1; done").ok();
        job.await_output(&gpus.map(|gpu| format!("bytes on GPU-{gpu}\n")).concat());
    };
    let mut job =
        place.start(&format!("{libcuda} exec cused run --gpu 2,3 -- setsid cuda-job keep"));
    job.await_output("waiting for check");
    let save = format!("cused lease save --pid {} -o job.json --images job", job.pid());
    place.sh(&save).ends(125, &["(cuda-job; 2 in the lease) holds", "which came with 570"]);
    place.sh(&format!("{libcuda} {save} --criu --no-such-option")).ends(125, &["criu dump failed"]);
    assert_is_on(&mut job, [33, 44]);
    place.sh(&format!("{libcuda} {save}")).ok();
    job.finish().ends(137, &[]);
    assert_driver_is_idle();

    let mut job =
        place.start(&format!("{libcuda} exec cused lease restore job.json --images job --gpu 0,1"));
    job.await_output("the job is running again");
    assert_is_on(&mut job, [11, 22]);
    job.signal_and_wait("SIGTERM");
}

#[test]
fn a_restored_job_writes_to_the_new_pipe_or_terminal() {
    four_gpus();
    let place = Place(TempDir::new().unwrap());
    fs::write(
        place.0.path().join("job"),
        "echo ready; until test -e go; do sleep 1; done; echo back",
    )
    .unwrap();
    for (name, wrapper) in
        [("pipe", "sh -c '{} 2>&1 | cat'"), ("tty", "script -qec '{}' /dev/null")]
    {
        let mut job = place.start(&wrapper.replace("{}", "cused run --gpu 1 -- setsid sh job"));
        job.await_output("ready");
        place
            .sh(&format!(
                "cused lease save --pid $(pgrep -ox cused) -o {name}.json --images {name}"
            ))
            .ok();
        job.finish();
        let restore = format!("touch go; cused lease restore {name}.json --images {name} --gpu 2");
        let output = place.sh(&wrapper.replace("{}", &restore)).ok();
        assert!(output.trim_end().ends_with("back"), "{name}: {output}");
        fs::remove_file(place.0.path().join("go")).unwrap();
    }
}

#[test]
fn sets_may_overlap_swap_or_have_spares() {
    four_gpus();
    let place = Place::with_manifest("--gpu 0 --gpu 1");
    for (options, new) in [
        ("", [0, 1]),
        ("--gpu 2 --gpu 1", [1, 2]),
        ("--map 0=1,1=0", [1, 0]),
        ("--gpu 1 --gpu 2 --map 0=3", [3, 1]),
    ] {
        let listed =
            place.sh(&format!("cused run --restore saved.json {options} -- {REPORTED}")).ok();
        assert_eq!(listed, reported(&[(0, uuid(new[0], 0)), (1, uuid(new[1], 0))]), "{options}");
    }
    let inside = "ls /dev/nvidia[0-9]; ls /sys/bus/pci/drivers/nvidia | grep ^0; grep -r Minor /proc/driver/nvidia/gpus";
    assert_eq!(
        place
            .sh(&format!(
                "cused lease restore saved.json --gpu 1 --gpu 2 --gpu 3 -- sh -ec '{inside}' | sort"
            ))
            .ok(),
        "/dev/nvidia0\n/dev/nvidia1\n\
         /proc/driver/nvidia/gpus/0000:45:00.0/information:Device Minor: \t 0\n\
         /proc/driver/nvidia/gpus/0000:83:00.0/information:Device Minor: \t 1\n0000:45:00.0\n0000:83:00.0\n"
    );
    let [old_0, old_1, new_0, new_1] = [0, 1, 2, 3].map(|minor| uuid(minor, 0));
    assert_eq!(
        place.sh("cused lease restore saved.json --gpu 2 --gpu 3 --dry-run").ok(),
        format!(
            "/dev/nvidia0: {old_0} -> GPU 2 ({new_0}) at 0000:83:00.0\n/dev/nvidia1: {old_1} -> GPU 3 ({new_1}) at 0000:85:00.0\n\
             --device-map {old_0}={new_0},{old_1}={new_1}\n"
        )
    );
}

#[test]
fn nics_keep_their_names_and_need_no_gpu() {
    four_gpus();
    let place = Place::with_manifest("--uverbs rxe0 --uverbs rxe1");
    let inside = "cd /sys/class/infiniband_verbs; cat uverbs0/ibdev uverbs1/ibdev; ibv_devinfo -d rxe1 -v | grep -o 198.51.100.1; ls /dev | grep -c nvidia || true";
    let swapped = place.sh(&format!("cused run --restore saved.json --gpu 3 --map uverbs0=rxe1,rxe1=uverbs0 --save-manifest again.json -- sh -ec '{inside}'"));
    assert_eq!(swapped.ok(), "rxe1\nrxe0\n198.51.100.1\n0\n");
    let again = fs::read_to_string(place.0.path().join("again.json")).unwrap();
    assert!(
        again.contains("\"gpus\": []")
            && again.contains("\"host_node\": \"uverbs1\",\n      \"ibdev\": \"rxe1\""),
        "{again}"
    );
    // The same set maps to itself, so it stays swapped.
    assert_eq!(
        place
            .sh("cused run --restore again.json -- cat /sys/class/infiniband_verbs/uverbs0/ibdev")
            .ok(),
        "rxe1\n"
    );
}

#[test]
fn a_restore_that_cannot_work_is_refused_and_changes_nothing() {
    four_gpus();
    let place = Place::with_manifest("--gpu 0 --gpu 1 --caps profiling");
    let refused = |prelude: &str, options: &str, phrases: &[&str]| {
        place
            .sh(&format!(
                "{prelude} cused run --restore {options} --save-manifest new.json -- touch ran"
            ))
            .ends(125, phrases);
        place.sh("test ! -e ran -a ! -e new.json; ! grep gpugate /proc/devices").ok();
    };
    let edit = |change: &str| format!("sed '{change}' saved.json > edited.json;");
    refused(
        "",
        "saved.json",
        &["saved.json", "the job had profiling", "--caps compute,utility,profiling"],
    );
    refused("", "saved.json --caps utility,profiling", &["the job had compute"]);
    refused("", "saved.json --caps profiling --gpu 2", &["too few GPUs", &uuid(1, 0), &uuid(2, 0)]);
    refused(
        &edit("0,/\"subdevice_instance\": 0/s//\"subdevice_instance\": 1/"),
        "edited.json --caps profiling",
        &[&uuid(0, 0), "subdevice 1"],
    );
    refused(
        &edit("0,/10de:/s//10df:/"),
        "edited.json --caps profiling --gpu 2 --gpu 3",
        &["mixed models", &uuid(0, 0)],
    );
    refused(
        &edit("s/\"version\": 1/\"version\": 4/"),
        "edited.json",
        &["edited.json", "upgrade gpugate"],
    );
    refused(&edit("$d"), "edited.json", &["edited.json", "damaged"]);
    place
        .sh("cused lease restore saved.json --caps profiling --images .")
        .ends(125, &["saved without --images"]);

    simulate("4 550 node=1 model=0x20b0");
    refused(
        "",
        "saved.json --caps profiling --gpu 0 --gpu 1",
        &["another model, 10de:20b0", &uuid(0, 0), &uuid(0, 1)],
    );
    simulate("4 550 node=7");
    refused("", "saved.json --caps profiling", &[&uuid(0, 0), "is not here", "--gpu"]);
}

#[test]
fn a_save_says_what_stands_in_its_way() {
    four_gpus();
    let place = Place(TempDir::new().unwrap());
    let with_job = |command: &str, options: &str| {
        let mut job = place.start(&format!(
            "exec cused run --gpu 1 --uverbs rxe0 -- {command} 'echo ready; exec sleep 600'"
        ));
        job.await_output("ready");
        let ran =
            place.sh(&format!("cused lease save --pid $(pgrep -nx sleep) -o out.json {options}"));
        job.signal("SIGTERM");
        job.finish().ends(143, &[]);
        ran
    };
    let holding = "sh -c 'exec 3</dev/nvidia1 4</dev/infiniband/uverbs0; exec sh -c \"$0\"'";
    with_job(holding, "").ends(
        125,
        &["(sleep; 2 in the lease) holds /dev/infiniband/uverbs0, /dev/nvidia1", "cuda-checkpoint"],
    );
    with_job("sh -c", "--images images").ends(125, &["setsid"]);
    place.sh("cused lease save --pid $$ -o out.json").ends(125, &["neither a `cused run`"]);
    assert_eq!(place.sh("ls").ok(), "");
    // The job lives on, whether the save fails or is told to leave it.
    with_job("setsid sh -c", "--images failed --criu --no-such-option")
        .ends(125, &["criu dump failed"]);
    place.sh("test ! -e out.json && mkdir out.json").ok();
    with_job("setsid sh -c", "--images images").ends(125, &["out.json"]);
    place.sh("rmdir out.json").ok();
    with_job("setsid sh -c", "--images images --leave-running").ok();
    with_job("setsid sh -c", "--images images").ends(125, &["holds an earlier dump"]);
    place
        .sh("rm images/core-*; cused lease restore out.json --images images")
        .ends(125, &["criu restore failed", "restore.log"]);
}
