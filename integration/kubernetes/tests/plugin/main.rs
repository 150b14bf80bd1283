//! The plugin's binary, between stubs for kubelet and the daemons.

#![allow(clippy::unwrap_used)]

mod daemons;
mod kubelet;

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gpugate_device_plugin::api::Allocation;
use integration::{Running, sh, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemons::Daemons;
use crate::kubelet::Kubelet;

const PLUGIN: &str = env!("CARGO_BIN_EXE_gpugate-device-plugin");
const HEADER: &str = "format: gpugate-config\nversion: 1\n";

struct Node {
    plugin: Running,
    kubelet: Kubelet,
    daemons: Arc<Mutex<Daemons>>,
    dir: TempDir,
}

impl Node {
    /// `settings` go into the section `kubernetes`.
    fn start(settings: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let (path, shown) = (dir.path(), dir.path().display());
        let section = format!("{{ kubelet_dir: {shown}, poll_seconds: 1, {settings} }}");
        fs::write(path.join("config"), format!("{HEADER}run_dir: {shown}\nkubernetes: {section}"))
            .unwrap();
        let daemons = if settings.contains("sysfsd_only") {
            Daemons::start(path, &["sysfsd"])
        } else {
            fs::write(path.join("seccomp.json"), "first").unwrap();
            Daemons::start(path, &["sysfsd", "cused"])
        };
        Self { kubelet: Kubelet::start(path), plugin: start_plugin(&dir), daemons, dir }
    }

    fn daemons(&self) -> MutexGuard<'_, Daemons> {
        self.daemons.lock().unwrap()
    }

    /// What the daemon was asked for.
    fn request(&self, allocation: &Allocation) -> Value {
        let request = &self.daemons().made[&name(allocation)];
        ["daemon", "gpus", "nics", "capabilities"].iter().map(|key| request[key].clone()).collect()
    }

    fn has(&self, allocation: &Allocation) -> bool {
        self.daemons().made.contains_key(&name(allocation))
    }
}

fn start_plugin(dir: &TempDir) -> Running {
    Running::start(&format!("exec {PLUGIN} --config {}/config", dir.path().display()))
}

fn name(allocation: &Allocation) -> String {
    allocation.annotations.keys().next().unwrap().replace("grant.gpugate.io/", "")
}

#[test]
fn under_cdi_a_container_gets_its_leases_by_name() {
    let node = Node::start(
        "resources: [{ name: gpugate.io/video, kind: gpu, capabilities: [video] },
            { name: gpugate.io/shared, kind: nic, shares: 2 }]",
    );
    node.kubelet.await_offer("shared", "nic-x#0@0 nic-x#1@0 nic-y#0@1 nic-y#1@1");
    let gpu = node.kubelet.allocate("pod/main", "video", "gpu-b").unwrap();
    assert_eq!(node.request(&gpu), json!(["cused", ["b"], [], "video"]));
    assert_eq!(gpu.cdi_devices[0].name, format!("gpugate.io/lease={}", name(&gpu)));
    assert_eq!(json!(gpu.env), json!({ "NVIDIA_VISIBLE_DEVICES": "void" }));
    assert_eq!(gpu.nodes.len() + gpu.mounts.len(), 0);

    assert_eq!(node.kubelet.prefer("shared", "nic-x#0 nic-x#1 nic-y#0", 2).len(), 2);
    let nic = node.kubelet.allocate("pod/main", "shared", "nic-y#1 nic-y#0").unwrap();
    assert_eq!(node.request(&nic), json!(["cused", [], ["y"], ""]));
    node.kubelet.pre_start("video", "gpu-b").unwrap();
}

#[test]
fn otherwise_it_gets_edits_and_may_have_one_resource_only() {
    for (settings, daemon) in [("cdi: false", "cused"), ("sysfsd_only: true", "sysfsd")] {
        let node = Node::start(settings);
        let gpu = node.kubelet.allocate("pod/first", "gpu", "gpu-b gpu-a").unwrap();
        assert_eq!(
            [&node.request(&gpu)[0], &node.request(&gpu)[1]],
            [&json!(daemon), &json!(["a", "b"])]
        );
        let (device, mount) = (&gpu.nodes[0], &gpu.mounts[0]);
        assert_eq!(
            [&device.host_path, &device.path, &device.permissions],
            ["/dev/proxy", "/dev/nvidia0", "rw"]
        );
        assert_eq!([&mount.host_path, &mount.path], ["/view/class", "/sys/class"]);
        assert!(mount.read_only && gpu.env.len() == 2 && gpu.cdi_devices.is_empty());
        assert_eq!(node.dir.path().join("seccomp/gpugate.json").exists(), daemon == "cused");

        node.kubelet.allocate("pod/second", "nic", "nic-x").unwrap();
        node.kubelet.pre_start("gpu", "gpu-b gpu-a").unwrap();
        node.kubelet.allocate("pod/first", "nic", "nic-y").unwrap();
        node.kubelet.pre_start("nic", "nic-x").unwrap();
        let error = node.kubelet.pre_start("gpu", "gpu-b gpu-a").unwrap_err();
        assert!(
            error.contains("container first asks for gpugate.io/gpu and gpugate.io/nic"),
            "{error}"
        );
        assert!(error.ends_with("ask for gpugate.io/gpu-nic alone"), "{error}");
    }
}

#[test]
fn no_device_is_handed_out_through_two_resources() {
    let node = Node::start("");
    node.kubelet.await_offer("gpu-nic", "gpu-a+nic-x@0 gpu-b+nic-y@1");
    let pair = node.kubelet.allocate("one/main", "gpu-nic", "gpu-a+nic-x").unwrap();
    assert_eq!(node.request(&pair), json!(["cused", ["a"], ["x"], ""]));
    assert_eq!(node.kubelet.prefer("gpu", "gpu-a gpu-b", 1), ["gpu-b"]);
    let error = node.kubelet.allocate("two/main", "nic", "nic-x").unwrap_err();
    assert!(error.contains("nic-x is in use as gpugate.io/gpu-nic, by lease"), "{error}");
    node.kubelet.await_offer("gpu", "!gpu-a@0 gpu-b@1");

    node.kubelet.state().lead = Duration::from_secs(20);
    node.kubelet.state().ended.push("one");
    node.kubelet.await_offer("gpu", "gpu-a@0 gpu-b@1");
}

#[test]
fn a_held_nic_that_is_renamed_is_not_handed_out_again_and_nor_is_its_name() {
    let identity = |name: &str, function| format!("devices/{function}/infiniband/{name}@1-1");
    let mut node = Node::start("");
    let rename = |node: &Node, first: &str, second: &str| {
        let devices = &mut node.daemons().devices;
        (devices["nics"][0]["name"], devices["nics"][1]["name"]) = (first.into(), second.into());
        devices["nic_identities"] =
            json!({ first: identity(first, 0), second: identity(second, 1) });
    };
    rename(&node, "x", "w");
    node.kubelet.await_offer("nic", "nic-w@1 nic-x@0");
    let init = node.kubelet.allocate("pod/init", "nic", "nic-x").unwrap();
    assert_eq!(node.request(&init)[2], json!([identity("x", 0)]));

    rename(&node, "z", "x");
    node.kubelet.await_offer("nic", "nic-x@0");
    node.plugin.signal("SIGKILL");
    std::mem::replace(&mut node.plugin, Running::start("")).finish();
    node.plugin = start_plugin(&node.dir);
    node.kubelet.await_rounds(1);
    node.kubelet.await_offer("nic", "nic-x@0");
    assert!(node.kubelet.allocate("other/main", "nic", "nic-z").is_err());
    let main = node.kubelet.allocate("pod/main", "nic", "nic-x").unwrap();
    assert_eq!(node.request(&main)[2], json!([identity("x", 0)]));

    node.kubelet.state().lead = Duration::from_secs(20);
    node.kubelet.state().ended.push("pod");
    node.kubelet.await_offer("nic", "nic-x@1 nic-z@0");
}

#[test]
fn a_nic_goes_by_its_pci_address_once_no_pod_holds_its_old_id() {
    let node = Node::start("");
    let old = node.kubelet.allocate("old/main", "nic", "nic-x").unwrap();
    // As an earlier release's labels.
    assert!(node.daemons().made[&name(&old)]["labels"]["gpugate.io/kubelet-ids"].is_null());
    node.daemons().devices["nic_details"] =
        json!({ "x": { "bus_id": "0000:0a:00.0" }, "y": { "bus_id": "0000:0b:00.0" } });
    node.kubelet.await_offer("nic", "nic-x@0 0000:0b:00.0@1");
    node.kubelet.await_offer("gpu-nic", "!0000:0a:00.0@0 0000:0b:00.0@1");
    let error = node.kubelet.allocate("new/main", "nic", "0000:0a:00.0").unwrap_err();
    assert!(error.ends_with("is in use, under the id nic-x"), "{error}");

    assert_eq!(node.kubelet.prefer("gpu-nic", "0000:0a:00.0 0000:0b:00.0", 1), ["0000:0b:00.0"]);
    let pair = node.kubelet.allocate("new/main", "gpu-nic", "0000:0b:00.0").unwrap();
    assert_eq!(node.request(&pair), json!(["cused", ["b"], ["y"], ""]));
    node.kubelet.state().lead = Duration::from_secs(20);
    node.kubelet.state().ended.push("old");
    node.kubelet.await_offer("nic", "0000:0a:00.0@0 !0000:0b:00.0@1");

    // Multus has the NIC moved into the pod's network namespace.
    node.daemons().devices["nics"].as_array_mut().unwrap().pop();
    node.daemons().devices["nic_details"].as_object_mut().unwrap().remove("y");
    node.kubelet.await_offer("nic", "0000:0a:00.0@0");
    node.kubelet.await_offer("gpu-nic", "0000:0a:00.0@0 0000:0b:00.0@1");
}

#[test]
fn only_the_leases_of_pods_that_have_gone_are_collected() {
    let mut node = Node::start("");
    let allocate = |container, id| node.kubelet.allocate(container, "gpu", id).unwrap();
    let [old, init, main] = ["old/main", "next/init", "next/main"].map(|it| allocate(it, "gpu-a"));
    let meanwhile = allocate("meanwhile/main", "gpu-b");
    node.daemons().made.insert("foreign".into(), json!({ "name": "foreign", "labels": {} }));
    node.daemons().refusal = Some("a container runs on it");
    node.kubelet.state().lead = Duration::from_secs(20);
    node.kubelet.state().ended.push("old");
    node.plugin.await_output("a container runs on it");
    node.daemons().refusal = None;
    wait_until("the lease is collected", || !node.has(&old));
    assert!(node.has(&meanwhile));

    node.plugin.signal("SIGKILL");
    std::mem::replace(&mut node.plugin, Running::start("")).finish();
    node.kubelet.state().ended.push("meanwhile");
    node.plugin = start_plugin(&node.dir);
    wait_until("the other lease is collected", || !node.has(&meanwhile));
    node.kubelet.await_rounds(1);
    assert!(node.has(&init) && node.has(&main) && node.daemons().made.contains_key("foreign"));
}

#[test]
fn a_checkpoint_of_another_layout_frees_nothing() {
    let mut node = Node::start("");
    let lease = node.kubelet.allocate("pod/main", "gpu", "gpu-a").unwrap();
    node.kubelet.await_rounds(1);
    let checkpoint = node.dir.path().join("device-plugins/kubelet_internal_checkpoint");
    sh(&format!("echo '{{\"Data\": {{}}}}' >{0}; touch -d tomorrow {0}", checkpoint.display()))
        .ok();
    node.plugin.await_output("missing field `PodDeviceEntries`");
    assert!(node.has(&lease));
}

#[test]
fn it_registers_with_a_new_kubelet_and_frees_nothing_in_between() {
    let Node { mut plugin, kubelet, daemons, dir } = Node::start("");
    kubelet.allocate("pod/main", "nic", "nic-x").unwrap();
    drop(kubelet);
    plugin.await_output("cannot tell which pods have gone");
    let kubelet = Kubelet::start(dir.path());
    kubelet.await_offer("gpu", "gpu-a@0 gpu-b@1");
    kubelet.await_offer("gpu-nic", "!gpu-a+nic-x@0 gpu-b+nic-y@1");

    start_plugin(&dir).finish().ends(125, &["another plugin serves in"]);
    plugin.signal("SIGTERM");
    plugin.finish().ok();
    assert_eq!(daemons.lock().unwrap().made.len(), 1);
}

#[test]
fn it_follows_the_devices_the_daemons_and_the_profile() {
    let node = Node::start("");
    node.kubelet.allocate("pod/main", "nic", "nic-x").unwrap();
    let profile = || fs::read_to_string(node.dir.path().join("seccomp/gpugate.json")).unwrap();
    assert_eq!(profile(), "first");
    fs::write(node.dir.path().join("seccomp.json"), "second").unwrap();
    node.daemons().devices["gpus"][1]["healthy"] = false.into();
    node.daemons().devices["nics"] = json!([{ "name": "z", "numa_node": null, "healthy": true }]);
    node.kubelet.await_offer("gpu", "gpu-a@0 !gpu-b@1");
    node.kubelet.await_offer("nic", "nic-x nic-z");
    wait_until("the profile is copied", || profile() == "second");

    node.daemons().failures = usize::MAX;
    node.kubelet.await_offer("nic", "nic-x !nic-z");
    node.daemons().failures = 4;
    node.kubelet.allocate("next/main", "nic", "nic-z").unwrap();
}

#[test]
fn a_bad_allocation_is_refused_with_its_cause() {
    let node = Node::start("");
    node.daemons().refusal = Some("the driver is not loaded");
    for (ids, cause) in [
        ("", "no device was named"),
        ("a", "\"a\" is not one of gpugate's ids"),
        ("gpu-c", "gpu-c is not on this node any more"),
        ("gpu-a", "the driver is not loaded"),
    ] {
        let error = node.kubelet.allocate("pod/main", "gpu", ids).unwrap_err();
        assert_eq!(error, format!("gpugate.io/gpu: {cause}"));
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_file_line_and_cause() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("config");
    let check = |setting: &str| {
        fs::write(&file, format!("{HEADER}kubernetes:\n  {setting}\n")).unwrap();
        sh(&format!("{PLUGIN} --check --config {}", file.display()))
    };
    assert_eq!(check("").ok(), "gpugate.io/gpu\ngpugate.io/nic\ngpugate.io/gpu-nic\n");
    for (setting, cause) in [
        ("poll_seconds: 0", "not a number from 1 to 3600"),
        ("kubelet_dir: kubelet", "not an absolute path"),
        ("cdl: true", "unknown field `cdl`"),
        ("resources: []", "at least one"),
        ("resources: [{ name: gpu, kind: gpu }]", "such as gpugate.io/gpu"),
        ("resources: [{ name: A.io/gpu, kind: gpu }]", "such as gpugate.io/gpu"),
        ("resources: [{ name: x.kubernetes.io/gpu, kind: gpu }]", "keeps for itself"),
        ("resources: [{ name: a.io/b, kind: tpu }]", "gpu-nic"),
        ("resources: [{ name: a.io/b, kind: gpu, shares: 2 }]", "a.io/b has no NIC"),
        ("resources: [{ name: a.io/b, kind: nic, shares: -1 }]", "from 1 to 1000"),
        ("resources: [{ name: a.io/b, kind: nic, capabilities: [fly] }]", "not a capability"),
        ("resources: [{ name: a.io/b, kind: nic }, { name: a.io/b, kind: gpu }]", "two resources"),
    ] {
        check(setting).ends(125, &[file.to_str().unwrap(), "line 4", cause]);
    }
}

#[test]
fn a_resource_gives_mig_instances_with_its_channel() {
    let node = Node::start(
        "resources: [{ name: gpugate.io/gpu, kind: gpu },
            { name: gpugate.io/small, kind: gpu, mig: 1g.10gb, imex_channel: 3 }]",
    );
    node.daemons().devices["mig"] = json!({ "b": [
        { "uuid": "MIG-1", "profile": "3g.40gb" }, { "uuid": "MIG-2", "profile": "1g.10gb" },
    ] });
    node.kubelet.await_offer("gpu", "gpu-a@0");
    node.kubelet.await_offer("small", "gpu-MIG-2@1");
    let instance = node.kubelet.allocate("pod/main", "small", "gpu-MIG-2").unwrap();
    assert_eq!(node.request(&instance), json!(["cused", ["MIG-2"], [], ""]));
    assert_eq!(node.daemons().made[&name(&instance)]["options"]["imex_channel"], 3);
}
