//! podman and Docker, with `gpugate-runtime` and without: execs, user namespaces, and containers
//! that lack the profile.

use std::fs;

use integration::cuda::Libcuda;
use integration::{Running, sh, wait_until};
use serde_json::json;

use crate::runtime::{
    Container, GPUS, Lease, Log, MERGED, PODMAN, Settings, TRAFFIC, prepare, spec,
};

pub(crate) const MAKE_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guest/make-image");
const SMALL: &str = "/run/small";
const MAPPED: &str = "--uidmap 0:100000:65536 --gidmap 0:100000:65536";
const DEVICES: &str =
    "--device gpugate.io/gpu=1 --device gpugate.io/gpu=2 --device gpugate.io/nic=rxe0";

/// What a container on GPUs 1 and 2 and `rxe0` is to run, and what that prints.
struct Job(String, String);

impl Job {
    fn quick() -> Self {
        let script = format!("{GPUS}; ibv_devinfo | grep hca_id; gpu-client pin");
        Self(script, "GPU-2\nGPU-3\nhca_id:\trxe0\npin: 0\n".to_owned())
    }

    fn then(self, script: &str, output: &str) -> Self {
        Self(format!("{}\n{script}", self.0), self.1 + output)
    }

    fn with_cuda() -> Self {
        Self::quick().then(&Libcuda::whole_job(), &Libcuda::installed(550).output(false))
    }

    /// Soft-RoCE sends only from the host's network.
    fn whole() -> Self {
        Self::with_cuda().then(TRAFFIC, "20 iters\n")
    }

    /// A new image that has the job, for a container whose root is `owner` on the host.
    fn make_image(&self, owner: u32) {
        prepare();
        sh(&format!("rm -rf {SMALL}; {MAKE_IMAGE} {SMALL}")).ok();
        fs::write(format!("{SMALL}/job"), &self.0).unwrap();
        sh(&format!("chown -hR {owner}:{owner} {SMALL}")).ok();
    }

    /// Runs it as a container's command, and then in an exec. `options` end with the image.
    #[track_caller]
    fn check(&self, engine: &str, options: &str) {
        let _removal = AtEnd(format!("{engine} kill job; {engine} rm --force job"));
        let command = "sh -c 'sh -e /job >/tmp/out 2>&1; echo >/tmp/done; exec sleep 1d'";
        let log = Log::from_now();
        let started = sh(&format!("{engine} run --detach --name job {options} {command}"));
        assert_eq!(started.status, 0, "{started:?}\n{}", log.text());
        let again = "until test -e /tmp/done; do sleep 0.2; done; cat /tmp/out; sh -e /job 2>&1";
        let ran = sh(&format!("{engine} exec job sh -c '{again}'"));
        assert_eq!(
            ran.stdout,
            self.1.repeat(2),
            "{engine} {options}\n{}\n{}",
            ran.stderr,
            log.text()
        );
    }
}

/// A script that runs when this is dropped.
pub(crate) struct AtEnd(pub(crate) String);

impl Drop for AtEnd {
    fn drop(&mut self) {
        sh(&self.0);
    }
}

fn register(engine: &str) -> AtEnd {
    prepare();
    // The package's, which has the link for crun beside it.
    sh(&format!("/usr/bin/gpugate-runtime register {engine}")).ok();
    AtEnd(format!("gpugate-runtime unregister {engine}"))
}

#[track_caller]
pub(crate) fn assert_leases_end() {
    wait_until("no lease is left", || sh("cused lease list --json").ok().trim() == "[]");
}

#[test]
fn podman_needs_only_the_devices_names_also_in_a_user_namespace() {
    let (_registered, job) = (register("podman"), Job::quick());
    job.make_image(100_000);
    sh("grep -q /usr/bin/gpugate-crun /etc/containers/containers.conf.d/*").ok();
    // The host need not have a node for the runtime to bind.
    let _node = AtEnd("mv /dev/away /dev/nvidia1".to_owned());
    sh("mv /dev/nvidia1 /dev/away").ok();
    let options = format!("{DEVICES} {MAPPED} --network none --rootfs {SMALL}");
    job.check(&format!("{PODMAN} --runtime gpugate"), &options);
    assert_leases_end();
}

#[test]
fn a_container_without_the_profile_is_counted_and_logged_or_else_refused() {
    let lease = Lease::new("bare", "--gpu 0");
    let mut bare = spec(&[&lease]);
    bare["linux"]["seccomp"] = json!(null);
    let log = Log::from_now();
    let running = ["first", "second"].map(|id| Container::start(id, &bare));
    sh("cused lease remove bare").ends(125, &["the container first, second runs on the lease"]);
    wait_until("each is logged", || {
        let log = log.text();
        ["first", "second"]
            .iter()
            .all(|id| log.contains(&format!("container {id} lacks gpugate's")))
    });
    drop(running);

    let _settings = Settings::of_cused(&["require_profile: true"]);
    let refusal = Container::try_start("third", &bare).err().unwrap();
    assert!(refusal.contains("run it under gpugate-runtime"), "{refusal}");
    Container::start("fourth", &spec(&[&lease]));
}

#[test]
#[ignore = "it needs a guest of its own, in the suite selinux"]
fn selinux_lets_a_confined_container_use_its_lease() {
    const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/suites/node/selinux.cil");
    let _registered = register("podman");
    sh(&format!(
        "systemctl stop cused sysfsd; cd /run; secilc -o policy -f /dev/null {POLICY}
         mountpoint -q /sys/fs/selinux || mount -t selinuxfs selinuxfs /sys/fs/selinux
         dd if=policy of=/sys/fs/selinux/load bs=1M; echo 1 >/sys/fs/selinux/enforce
         mkdir -p /var/lib/gpugate /etc/selinux/test/contexts; mount -t tmpfs state /var/lib/gpugate
         cd /etc/selinux; echo SELINUXTYPE=test >config
         echo 'process = system_u:system_r:container_t:s0
               file = system_u:object_r:container_file_t:s0' >test/contexts/lxc_contexts
         systemctl start sysfsd cused"
    ))
    .ok();
    let job = Job::whole().then("ls /proc/driver/nvidia/gpus | grep -c .", "2\n");
    // The control: a file of the host's that has no such label.
    let job = job.then("cat /private 2>&1 | grep -o denied", "denied\n");
    let podman = format!("{PODMAN} --runtime gpugate");
    job.make_image(0);
    sh(&format!("find {SMALL} ! -type l | xargs chcon system_u:object_r:container_file_t:s0; echo >/run/private"))
        .ok();
    let confined = "--security-opt label=level:s0:c1,c2 --volume /run/private:/private";
    job.check(&podman, &format!("{DEVICES} {confined} --network host --rootfs {SMALL}"));
    assert_leases_end();
}

/// These run by name, in the suite `engines`.
mod whole {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn podman_with_the_runtime() {
        let (_registered, job) = (register("podman"), Job::whole());
        let podman = format!("{PODMAN} --runtime gpugate");
        for (owner, mapping) in [(0, ""), (100_000, MAPPED)] {
            job.make_image(owner);
            job.check(&podman, &format!("{DEVICES} {mapping} --network host --rootfs {SMALL}"));
            assert_leases_end();
        }

        let log = Log::from_now();
        let run = format!("run --rm --network host --rootfs {SMALL}");
        let without =
            sh(&format!("{PODMAN} --runtime crun {} sh -c :", run.replace("--rm", DEVICES)));
        assert_ne!(without.status, 0);
        wait_until("the log has the cure", || log.text().contains("needs gpugate-runtime"));

        // Other containers depend neither on the daemon nor on its configuration.
        let _back = AtEnd("mv /etc/gpugate/{good,config.yaml}; systemctl start cused".to_owned());
        sh("systemctl stop cused; cd /etc/gpugate; mv config.yaml good; echo [ >config.yaml").ok();
        assert_eq!(sh(&format!("{podman} {run} sh -c 'echo ran'")).ok(), "ran\n");
        sh(&format!("{podman} {} sh -c :", run.replace("--rm", DEVICES)))
            .ends(126, &["config.yaml"]);
    }

    #[test]
    #[ignore = "slow"]
    fn podman_with_a_lease_and_the_profile_by_hand() {
        let (_lease, job) = (Lease::new("own", "--gpu 1 --gpu 2 --uverbs rxe0"), Job::quick());
        let options = format!("--device gpugate.io/lease=own --security-opt seccomp={MERGED}");
        for runtime in ["crun", "runc", "/usr/bin/gpugate-runtime"] {
            for (owner, mapping) in [(0, ""), (100_000, MAPPED)] {
                job.make_image(owner);
                let options = format!("{options} {mapping} --network none --rootfs {SMALL}");
                job.check(&format!("{PODMAN} --runtime {runtime}"), &options);
            }
        }
    }

    /// Call 438 is `pidfd_getfd`, which fails with EBADF for no pidfd if the profile lets it run.
    #[test]
    #[ignore = "slow"]
    fn a_containers_own_profile_and_capabilities_hold() {
        let _registered = register("podman");
        let (other, root) = (Lease::new("other", "--gpu 3"), crate::runtime::ROOT);
        fs::write(
            "/run/own.json",
            json!({
                "defaultAction": "SCMP_ACT_ALLOW",
                "syscalls": [{ "names": ["pidfd_getfd"], "action": "SCMP_ACT_ERRNO", "errnoRet": 1,
                               "excludes": { "caps": ["CAP_SYS_PTRACE"] } }],
            })
            .to_string(),
        )
        .unwrap();
        let (refused, allowed) = ("Operation not permitted", "Bad file descriptor");
        for (options, errno) in [
            ("--security-opt seccomp=/run/own.json", refused),
            ("--security-opt seccomp=/run/own.json --cap-add SYS_PTRACE", allowed),
            ("--security-opt seccomp=unconfined", allowed),
            ("--privileged", allowed),
        ] {
            let script = r#"gpu-client pin; perl -e "syscall(438, -1, 0, 0); print \$!""#;
            let ran = sh(&format!(
                "{PODMAN} --runtime gpugate run --rm --network host --device gpugate.io/gpu=0 \
                 {options} --rootfs {root} sh -c '{script}'"
            ));
            assert_eq!(ran.ok(), format!("pin: 0\n{errno}"), "{options}");
        }
        assert_eq!(other.show()["joined_to"], json!(null));
    }

    #[test]
    #[ignore = "slow"]
    fn docker() {
        let _registered = register("docker");
        let path = "PATH=$(echo /run/guest-kernel/docker/usr/{sbin,bin} | tr ' ' :):$PATH";
        let docker = format!("{path} docker");
        // Docker allows no container both a user namespace and the host's network.
        for (daemon, network, job) in
            [("", "host", Job::whole()), ("--userns-remap nobody", "none", Job::with_cuda())]
        {
            job.make_image(0);
            let mut dockerd = Running::start(&format!(
                "echo nobody:100000:65536 | tee /etc/subuid >/etc/subgid
                 getent group nobody || groupadd nobody
                 {path} exec dockerd --data-root /run/docker-data --storage-driver vfs \
                   --bridge none --iptables=false --ip6tables=false {daemon}"
            ));
            dockerd.await_output("API listen on");
            sh(&format!("tar -C {SMALL} -c . | {docker} import - small")).ok();
            let options = format!("--runtime gpugate {DEVICES} --network {network} small");
            job.check(&docker, &options);
            assert_leases_end();
            sh(&format!(
                "{docker} run --rm --runtime gpugate --network none --device gpugate.io/gpu=0 \
                -e NVIDIA_DRIVER_CAPABILITIES=cuda small sh -c :"
            ))
            .ends(125, &["NVIDIA_DRIVER_CAPABILITIES: \"cuda\" is not a capability"]);
            dockerd.signal_and_wait("SIGTERM");
        }
    }
}
