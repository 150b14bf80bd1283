//! What a step cannot get, and how it fails.

use integration::guest::public_copy;
use integration::{Running, sh, wait_until};

use crate::CLIENT;
use crate::cluster::{Change, GPUS, NICS, as_user, idle, leases, script, srun};

#[test]
fn no_variable_gets_a_step_another_gpu_or_out_of_its_lease() {
    idle();
    let forged =
        "SLURM_STEP_GPUS=3,SLURM_JOB_GPUS=3,CUDA_VISIBLE_DEVICES=3,NVIDIA_VISIBLE_DEVICES=all";
    let look = format!("{GPUS}; grep Seccomp: /proc/self/status");
    for count in ["0", "4", "x"] {
        let export = format!("--export=ALL,{forged},SLURM_GPUS_ON_NODE={count}");
        assert_eq!(srun(&format!("--gres=gpu:1 {export}"), &look).ok(), "GPU-1\nSeccomp:\t2\n");
    }
    let ran = srun(&format!("--export=ALL,{forged},SLURM_GPUS_ON_NODE=1"), &look);
    assert!(!ran.ok().contains("GPU-"));
    assert_eq!(srun("--gres=gpu:1 --export=NONE", &look).ok(), "GPU-1\nSeccomp:\t2\n");
}

#[test]
fn the_real_devices_are_out_of_reach_and_verbs_are_filtered() {
    let _nodes = Change::new(
        "cd /tmp; mknod -m 666 real-uverbs c 231 192; mknod -m 666 real-gpu c 195 0",
        "rm /tmp/real-uverbs /tmp/real-gpu",
    );
    let client = public_copy(CLIENT);
    let ran =
        srun("--gres=gpu:1", &format!("{client} filter; {client} other-ways; cat /tmp/real-gpu"))
            .ends(1, &["real-gpu: Operation not permitted"]);
    for line in [
        "raw queue: EPERM",
        "reopen: EPERM",
        "a node among the host's files: EPERM",
        "write: EACCES",
        "32-bit call reaches the driver: no",
        "netlink: EPROTONOSUPPORT",
        "user namespace: EPERM",
        "own listener: EPERM",
    ] {
        assert!(ran.stdout.lines().any(|it| it == line), "{line}: {}", ran.stdout);
    }
}

#[test]
fn without_cused_a_step_with_a_gpu_fails_and_others_are_untouched() {
    let _stopped = Change::new("systemctl stop cused", "systemctl start cused");
    let ran = srun("-n 2 --gres=gpu:1", "echo ran");
    assert_eq!(ran.ends(125, &["cused.sock", "is its daemon running?", "no lease"]).stdout, "");
    let batch = script("batch", "#SBATCH --gres=gpu:1 -o /tmp/refused.out\necho ran");
    assert_eq!(sh(&as_user(&format!("sbatch --wait {batch}"))).status, 125);
    sh("grep 'is its daemon running' /tmp/refused.out; test -z \"$(grep -x ran /tmp/refused.out)\"").ok();

    let look = format!("readlink /proc/self/ns/mnt; grep Seccomp: /proc/self/status; {NICS}");
    assert_eq!(srun("", &look).ok(), sh(&look).ok());
    // The node is not drained.
    idle();
}

#[test]
fn a_site_without_device_rules_is_told_what_to_set_even_if_the_plugin_is_optional() {
    let _slurm = Change::of_slurm(
        "echo ConstrainDevices=no >cgroup.conf; sed -i s/required/optional/ plugstack.conf",
    );
    assert_eq!(srun("--gres=gpu:1", "echo ran").ends(125, &["ConstrainDevices=yes"]).stdout, "");
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    let _setting = Change::setting("user_namespace: true");
    srun("--gres=gpu:1", "true").ends(125, &["/etc/gpugate/config.yaml", "user_namespace"]);
}

#[test]
fn a_step_outlasts_the_daemons_and_its_lease_not_a_killed_slurmstepd() {
    idle();
    let task = script(
        "waits",
        &format!("echo ready; until test -e /tmp/go; do sleep 0.1; done; {GPUS}; exec sleep 1d"),
    );
    let mut step = Running::start(&as_user(&format!("srun --gres=gpu:1 {task}")));
    step.await_output("ready");
    sh("systemctl restart sysfsd cused; touch /tmp/go").ok();
    step.await_output("GPU-1");
    let stepd = &leases()[0]["owner_pid"];
    sh(&format!("kill -9 $(pgrep -P {stepd}) {stepd}")).ok();
    wait_until("the lease is gone", || leases().is_empty());
}
