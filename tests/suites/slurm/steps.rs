//! What a step gets.

use integration::cuda::Libcuda;
use integration::gpusim::assert_driver_is_idle;
use integration::guest::assert_lines;
use integration::{Running, sh, wait_until};
use serde_json::json;

use crate::cluster::{Change, GPUS, NICS, TRAFFIC, as_user, idle, leases, script, srun};

fn sorted(output: &str) -> String {
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    lines.join("\n")
}

#[test]
fn a_step_sees_one_gpu_and_its_nic_and_its_lease_ends_with_it() {
    idle();
    let look = format!(
        "echo $({GPUS}; {NICS}; ls /sys/class/infiniband /proc/driver/nvidia/gpus | grep -v ^/; ls /dev/nvidia?) \
         $CUDA_VISIBLE_DEVICES"
    );
    // The first job stays, so that the second gets the next line of gres.conf.
    let task = script("first", &format!("{look}; exec sleep 1d"));
    let mut first = Running::start(&as_user(&format!("srun --gres=gpu:1 {task}")));
    assert_eq!(first.await_output("\n"), "GPU-1 rxe0 0000:43:00.0 rxe0 /dev/nvidia0 0\n");
    assert_eq!(srun("--gres=gpu:1", &look).ok(), "GPU-3 rxe1 0000:83:00.0 rxe1 /dev/nvidia2 0\n");

    wait_until("only the first has a lease", || leases().len() == 1);
    let lease = &leases()[0];
    assert_eq!((&lease["gpus"], &lease["nics"]), (&json!(["0000:43:00.0"]), &json!(["rxe0"])));
    let name = lease["name"].as_str().unwrap();
    sh(&format!("cused lease remove {name}")).ends(125, &["runs on the lease"]);
    sh("scancel --user nobody").ok();
    assert_ne!(first.finish().status, 0);
    idle();
    assert!(leases().is_empty());
    assert_driver_is_idle();
}

#[test]
fn a_steps_nic_is_the_one_on_its_gpus_switch() {
    let _nics = Change::new(
        "insmod /run/guest-kernel/movable/on_pci.ko
         for n in 0 1; do
           ip link set eth$n up; rdma link add rxe_pci$n type rxe netdev eth$n
           until grep -q ACTIVE /sys/class/infiniband/rxe_pci$n/ports/1/state; do sleep 1; done
         done",
        "for n in 0 1; do rdma link delete rxe_pci$n; ip link set eth$n down; done; rmmod on_pci",
    );
    // /sys/devices/ROOT/PORT/SWITCH, of the GPU and then of each NIC.
    let look = "cd /sys; echo $(readlink -f bus/pci/devices/$(ls /proc/driver/nvidia/gpus) \
        class/infiniband/* | cut -d/ -f6)";
    let task = script("first", &format!("{look}; exec sleep 1d"));
    let mut first = Running::start(&as_user(&format!("srun --gres=gpu:1 {task}")));
    assert_eq!(first.await_output("\n"), "0000:41:00.0 0000:41:00.0\n");
    assert_eq!(srun("--gres=gpu:1", look).ok(), "0000:81:00.0 0000:81:00.0\n");
    idle();
}

#[test]
fn libcuda_does_a_whole_job_and_rdma_traffic_flows() {
    idle();
    let _nics = Change::setting("nics: [rxe0]");
    let ran = srun("--gres=gpu:2", &format!("{}\n{TRAFFIC}", Libcuda::whole_job()));
    assert_eq!(ran.ok(), Libcuda::installed(550).output(false) + "20 iters\n");
}

#[test]
fn a_batch_script_and_each_of_its_steps_get_their_own() {
    idle();
    let look =
        script("look", &format!("echo $1 $({GPUS}; {NICS}) ${{NVIDIA_VISIBLE_DEVICES:-unset}}"));
    let batch = format!(
        "#SBATCH --gres=gpu:2 -o /tmp/batch.out\n{look} batch; srun {look} all
         srun --gres=gpu:1 {look} one; srun --gres=none sh -c 'echo none ${{NVIDIA_VISIBLE_DEVICES:-unset}}'"
    );
    let ran = sh(&as_user(&format!("sbatch --wait {}", script("batch", &batch))));
    assert_lines(
        &sh("cat /tmp/batch.out").ok(),
        &[
            "batch GPU-1 GPU-3 rxe0 rxe1 void",
            "all GPU-1 GPU-3 rxe0 rxe1 void",
            "one GPU-1 rxe0 void",
            "none unset",
        ],
    );
    ran.ok();
}

#[test]
fn ranks_share_a_lease_their_processes_and_their_shared_memory() {
    idle();
    let rank = format!(
        "echo $$ >/dev/shm/rank-$SLURM_JOB_ID-$SLURM_PROCID; next=/dev/shm/rank-$SLURM_JOB_ID-$(((SLURM_PROCID + 1) % 4))
         until test -s $next; do sleep 0.1; done; peer=/proc/$(cat $next)/root
         test $(stat -c %t:%T /dev/nvidiactl) = $(stat -c %t:%T $peer/dev/nvidiactl)
         echo $({GPUS}; gpu-client pin); touch $next.seen
         until test -e /dev/shm/rank-$SLURM_JOB_ID-$SLURM_PROCID.seen; do sleep 0.1; done"
    );
    assert_lines(&srun("-n 4 --gres=gpu:2", &rank).ok(), &["GPU-1 GPU-3 pin: 0"; 4]);
}

#[test]
fn a_task_that_is_bound_to_a_gpu_computes_on_that_one() {
    idle();
    let look = "echo $SLURM_PROCID $(nvidia-smi -i $CUDA_VISIBLE_DEVICES --query-gpu=pci.bus_id --format=csv,noheader)";
    let ran = srun("-n 3 --gpus-per-task 1", look).ok();
    assert_eq!(sorted(&ran), "0 00000000:43:00.0\n1 00000000:83:00.0\n2 00000000:45:00.0");
}

#[test]
fn a_step_keeps_its_terminal_and_the_calls_of_a_host() {
    idle();
    // On x86-64, call 279 is move_pages, which containers are refused.
    let task = script(
        "shell",
        "tty; perl -e 'print syscall(279, 0, 0, 0, 0, 0, 0), qq(\\n)'; test -c /dev/fuse",
    );
    let command = format!(
        "/usr/bin/python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' srun --gres=gpu:1 --pty {task}"
    );
    let output = sh(&as_user(&command)).ok();
    assert!(output.contains("/dev/pts/") && output.trim_end().ends_with("\n0"), "{output:?}");
}

#[test]
fn the_operator_chooses_the_nics() {
    for (setting, nics) in
        [("nic_choice: all", "rxe0\nrxe1\n"), ("nic_choice: none", ""), ("nics: [rxe1]", "rxe1\n")]
    {
        let _setting = Change::setting(setting);
        assert_eq!(srun("--gres=gpu:1", NICS).ok(), nics, "{setting}");
    }
}

#[test]
fn a_nic_that_slurm_hands_out_and_a_jobs_own_tmp_are_kept() {
    let _slurm = Change::of_slurm(
        "printf 'Name=nic File=/dev/infiniband/uverbs%d\\n' 1 0 >>gres.conf
         sed -i 's/GresTypes=gpu/&,nic/; s/Gres=gpu:4/&,nic:2/' slurm.conf
         printf '%s\\n' JobContainerType=job_container/tmpfs PrologFlags=contain >>slurm.conf",
    );
    let look = format!("ls /tmp; {GPUS}; {NICS}").replace('\'', "'\\''");
    let run = |gres| sh(&as_user(&format!("srun --gres={gres} sh -c '{look}'"))).ok();
    assert_eq!([run("gpu:1,nic:1"), run("gpu:1")], ["GPU-1\nrxe1\n", "GPU-1\n"]);
}

#[test]
fn a_step_gets_the_mig_instance_whose_files_slurm_gave_it() {
    let _driver = Change::new("simulate-gpus 4 550 mig=2 && nvidia-smi -L", "simulate-gpus 4");
    let _slurm = Change::of_slurm(
        r#"for outer in /proc/driver/nvidia/capabilities/gpu1/mig/gi*; do for inner in $outer/ci*; do
             echo Name=gpu MultipleFiles=/dev/nvidia1$(sed -n 's|^DeviceFileMinor: |,/dev/nvidia-caps/nvidia-cap|p' $outer/access $inner/access | tr -d '\n')
           done; done >gres.conf
           sed -i "s/Gres=gpu:4/Gres=gpu:$(wc -l <gres.conf)/" slurm.conf"#,
    );
    let _gpus = Change::setting("gpus: [\"0000:45:00.0\"]");
    let listed = srun("--gres=gpu:1", "nvidia-smi -L").ok();
    assert_eq!(
        (listed.matches("GPU-").count(), listed.matches("MIG-").count()),
        (1, 1),
        "{listed}"
    );
}
