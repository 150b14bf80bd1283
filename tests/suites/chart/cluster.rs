//! An operator's whole path: the chart on a real control plane, whose one node is the guest.
//! `tests/kubernetes/run-cluster` runs it.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use integration::Running;
use integration::cuda::Libcuda;
use serde_json::{Value, json};

use crate::CHART;
use crate::control_plane::{Cluster, SERVICE_ADDRESS, devices_of, documented_template, free_ports};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const IMAGE_FILES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/image/files");
const PING_PONG: &str = "p='ibv_rc_pingpong -e -c -g 1 -n 50'; $p & \
    until $p 127.0.0.1; do sleep 1; done; wait $!";
const KILL_DRIVER: &str = "kill -KILL $(pidof gpugate-device-plugin)";

/// If a test fails, this shows the logs.
struct Node {
    _guest: Running,
    cluster: Cluster,
}

#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eprintln!("waiting until {what}");
    let start = Instant::now();
    while !condition() {
        // kubelet tries a pod again only every minute or two.
        assert!(start.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        sleep(Duration::from_secs(3));
    }
}

impl Node {
    fn start() -> Self {
        let (cluster, [port]) = (Cluster::start_whole(), free_ports());
        cluster.write_kubeconfig("node", &format!("{SERVICE_ADDRESS}:443"), None);
        let guest = cluster.spawn(&format!(
            "{HERE}/vm --one-core --systemd --gpus 4 --memory 4 --timeout 5400 --forward hostfwd=tcp:127.0.0.1:{port}-:{port} \
             --forward 'guestfwd=tcp:{SERVICE_ADDRESS}:443-cmd:busybox nc 127.0.0.1 {}' \
             -- {HERE}/suites/chart/start-node $PWD {IMAGE_FILES} {port} &>node.log",
            cluster.port
        ));
        let node = Self { _guest: guest, cluster };
        let log = || fs::read(node.cluster.dir().join("node.log")).unwrap_or_default();
        wait_until("the node is up", || String::from_utf8_lossy(&log()).contains("has its image"));
        wait_until("it has joined", || {
            node.cluster.sh("kubectl taint node localhost node.kubernetes.io/not-ready-").status
                == 0
        });
        let mut shell = container("main");
        shell["securityContext"] = json!({ "privileged": true });
        node.start_pod(
            "shell",
            json!({ "hostPID": true, "hostNetwork": true, "containers": [shell] }),
        );
        node
    }

    fn helm(&self, options: &str) {
        let values = json!({
            "image": { "repository": "registry.example/test", "tag": "1", "pullPolicy": "Never" },
            "config": {
                "kubelet_dir": "/data", "poll_seconds": 3600, "dra": { "enabled": true },
                "resources": [{ "name": "gpugate.io/gpu", "kind": "gpu", "capabilities": ["rdma"] }],
            },
            "installer": { "enabled": true, "config": { "cused": { "privileged": ["rdma"] } } },
        });
        let chart = format!("gpugate {CHART} --namespace kube-system");
        self.cluster
            .sh(&format!("echo '{values}' | helm upgrade --install {chart} -f - {options}"))
            .ok();
    }

    fn start_pod(&self, name: &str, mut spec: Value) {
        spec["terminationGracePeriodSeconds"] = 1.into();
        self.cluster.create_pod(name, &spec, "").ok();
    }

    #[track_caller]
    fn await_pod(&self, name: &str) {
        let phase = || self.cluster.get(&format!("pod {name}"))["status"]["phase"].clone();
        wait_until(&format!("{name} runs"), || phase() == "Running");
    }

    /// Runs a script in a container, which is `POD` or `POD -c NAME`.
    #[track_caller]
    fn exec(&self, container: &str, script: &str) -> String {
        let quoted = script.replace('\'', r"'\''");
        self.cluster.sh(&format!("kubectl exec {container} -- sh -ec '{quoted}'")).ok()
    }

    #[track_caller]
    fn on_host(&self, script: &str) -> String {
        let script = format!("PATH=/opt/gpugate/bin:/usr/sbin:$PATH; {script}");
        self.exec("shell", &format!("nsenter -t 1 -m -- bash -e <<'END'\n{script}\nEND"))
    }

    fn leases(&self) -> Vec<Value> {
        serde_json::from_str(&self.on_host("cused lease list --json")).unwrap()
    }

    #[track_caller]
    fn await_devices(&self, count: usize) {
        wait_until(&format!("{count} devices are published"), || {
            self.cluster.devices().len() == count
        });
    }

    /// Asserts that a pod has just its claim's GPU and NIC, on one switch, and can use both.
    /// Gives their names.
    #[track_caller]
    fn assert_has_pair(&self, pod: &str) -> BTreeSet<String> {
        self.await_pod(pod);
        let output = self.exec(pod, &format!(
            "for gpu in /proc/driver/nvidia/gpus/*; do readlink -f /sys/bus/pci/devices/${{gpu##*/}}; done
             for nic in /sys/class/infiniband/*; do readlink -f $nic; done
             nvidia-smi --query-gpu=pci.bus_id --format=csv,noheader; gpu-client memory; {PING_PONG}"
        ));
        let lines = Vec::from_iter(output.lines());
        let [gpu, nic] = [lines[0], lines[1]].map(|path| Vec::from_iter(path.split('/')));
        // /sys/devices/ROOT/PORT/SWITCH
        assert_eq!(gpu[..6], nic[..6], "{output}");
        let (gpu, nic) = (gpu.last().unwrap(), nic.last().unwrap());
        assert_eq!(lines[2].to_lowercase(), format!("0000{gpu}"), "{output}");
        assert!(
            output.contains("written to the GPU") && output.contains("50 iters in"),
            "{output}"
        );
        let names = [format!("gpu-{}", gpu.replace([':', '.'], "-")), format!("nic-{nic}")];
        assert_eq!(devices_of(&self.cluster.claim_of(pod).unwrap()), names);
        names.into()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "kubectl --request-timeout 30s -n kube-system logs --tail 30 --all-containers";
            let ran = self.cluster.sh(&format!(
                "set +e; tail -n 60 node.log | cut -c -500; kubectl get pods,resourceclaims,events -A
                 {logs} daemonset/gpugate-installer; {logs} daemonset/gpugate-device-plugin"
            ));
            eprintln!("{}{}", ran.stdout, ran.stderr);
        }
    }
}

fn container(name: &str) -> Value {
    json!({ "name": name, "image": "registry.example/test:1", "imagePullPolicy": "Never" })
}

/// Soft-RoCE sends only from the host's network.
fn with_claim() -> Value {
    let mut main = container("main");
    main["resources"] = json!({ "claims": [{ "name": "it" }] });
    json!({
        "runtimeClassName": "gpugate", "hostNetwork": true, "containers": [main, container("sidecar")],
        "resourceClaims": [{ "name": "it", "resourceClaimTemplateName": "gpu-nic" }],
    })
}

#[test]
#[ignore = "it runs by name, as the suite cluster"]
fn from_a_bare_node_to_claims_and_back() {
    let node = Node::start();
    let cluster = &node.cluster;
    node.await_pod("shell");
    let engine_file = node.on_host("cat /etc/containerd/config.toml");
    node.helm("");
    await_installer(&node);
    node.await_devices(6);

    cluster.apply(&documented_template(), "").ok();
    ["first", "second"].iter().for_each(|name| node.start_pod(name, with_claim()));
    let [first, second] = ["first", "second"].map(|pod| node.assert_has_pair(pod));
    assert!(first.is_disjoint(&second));
    let sidecar = "grep Seccomp: /proc/self/status; ls /dev | grep -c nvidia || true";
    assert_eq!(node.exec("first -c sidecar", sidecar), "Seccomp:\t2\n0\n");

    node.start_pod("third", with_claim());
    the_device_plugin_has_the_other_gpus(&node);
    assert!(cluster.claim_of("third").is_none());

    // With sysfsd stopped, cused is in the middle of the third pod's lease when the driver dies.
    let old = node.leases();
    cluster.sh("kubectl cordon localhost; kubectl delete pod first").ok();
    assert_eq!((old.len(), node.leases().len()), (2, 1));
    node.on_host("pkill -STOP -xf '.*/sysfsd serve'");
    cluster.sh("kubectl uncordon localhost").ok();
    node.on_host(&format!(
        "until test $(ls /run/gpugate/workers | wc -l) = 2; do sleep 1; done
         {KILL_DRIVER}; test $(ls /var/lib/gpugate/leases | wc -l) = 1; pkill -CONT -xf '.*/sysfsd serve'"
    ));
    assert_eq!(node.assert_has_pair("third"), first);
    assert_eq!(node.leases().len(), 2);

    // kubelet restarts, and an upgrade restarts the daemons.
    node.on_host(
        "systemd-run --on-active 2 --timer-property AccuracySec=1 systemctl restart kubelet",
    );
    let log = || cluster.sh("kubectl -n kube-system logs daemonset/gpugate-device-plugin").stdout;
    wait_until("it has the driver again", || log().matches("kubelet has the DRA").count() > 1);
    node.await_devices(6);
    node.helm("--set installer.config.cused.metrics=127.0.0.1:9411");
    await_installer(&node);
    node.on_host("busybox wget -qO- 127.0.0.1:9411/metrics | grep gpugate_leases");
    assert_eq!(node.assert_has_pair("second"), second);

    node.on_host(KILL_DRIVER);
    cluster.sh("kubectl delete pod second third").ok();
    wait_until("every lease is gone", || node.leases().is_empty());
    wait_until("so is every claim", || cluster.get("resourceclaims")["items"] == json!([]));

    node.helm("--set installer.remove=true");
    await_installer(&node);
    assert_eq!(node.on_host("cat /etc/containerd/config.toml"), engine_file);
    let left =
        "find /etc/systemd /opt/gpugate /{run,var/lib,dev}/gpugate -name '*cused*' 2>&- || true";
    assert_eq!(node.on_host(&format!("{left}; ! pidof cused sysfsd")), "");
}

fn await_installer(node: &Node) {
    let status = "kubectl rollout status --watch=false -n kube-system daemonset/gpugate-installer";
    wait_until("the installer has run", || node.cluster.sh(status).stdout.contains("successfully"));
}

/// The pod is in a user namespace, and asks as it would of NVIDIA's plugin.
fn the_device_plugin_has_the_other_gpus(node: &Node) {
    let free =
        || node.cluster.get("node localhost")["status"]["allocatable"]["gpugate.io/gpu"].clone();
    wait_until("the claims' GPUs are withdrawn from the plugin", || free() == "2");
    let mut main = container("main");
    main["resources"] = json!({ "limits": { "gpugate.io/gpu": 2 } });
    main["securityContext"] = json!({ "seccompProfile": { "type": "RuntimeDefault" } });
    node.start_pod(
        "mapped",
        json!({ "runtimeClassName": "gpugate", "hostUsers": false, "containers": [main] }),
    );
    node.await_pod("mapped");
    assert!(!node.exec("mapped", "cat /proc/self/uid_map").contains("4294967295"));
    // That step needs a NIC.
    let job = node.exec("mapped", &Libcuda::whole_job().replace(" register", ""));
    assert_eq!(job, Libcuda::installed(550).output(false).replace("register: ok\n", ""));
    node.await_devices(4);
    let gpus =
        node.leases().into_iter().flat_map(|lease| lease["gpus"].as_array().unwrap().clone());
    assert_eq!(BTreeSet::from_iter(gpus.map(|gpu| gpu.to_string())).len(), 4);
    node.cluster.sh("kubectl delete pod mapped").ok();
    node.await_devices(6);
}
