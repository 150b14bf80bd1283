//! The Helm chart and the DRA driver, with real helm and a real control plane on loopback.

#![allow(clippy::unwrap_used)]

mod cluster;
mod control_plane;
#[path = "../../../integration/kubernetes/tests/plugin/daemons.rs"]
mod daemons;
mod dra;

use std::fs;

use integration::{sh, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::Cluster;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/helm/gpugate");
/// `tests/kubernetes/run` builds it.
const PLUGIN: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../debug/gpugate-device-plugin");

#[test]
fn it_passes_lint_and_the_plugin_takes_its_configuration() {
    sh(&format!("helm lint --strict {CHART}")).ok();
    let dir = TempDir::new().unwrap();
    let resources = |options: &str| {
        let rendered =
            sh(&format!("helm template {CHART} -s templates/config.yaml {options}")).ok();
        let map: Value = serde_saphyr::from_str(&rendered).unwrap();
        let file = dir.path().join("config.yaml");
        fs::write(&file, map["data"]["config.yaml"].as_str().unwrap()).unwrap();
        sh(&format!("{PLUGIN} --check --config {}", file.display())).ok()
    };
    assert_eq!(resources(""), "gpugate.io/gpu\ngpugate.io/nic\ngpugate.io/gpu-nic\n");
    let shared = json!([{ "name": "a.example/b", "kind": "nic", "shares": 1000, "nics": ["x"] }]);
    assert_eq!(resources(&format!("--set-json 'config.resources={shared}'")), "a.example/b\n");

    let moved = sh(&format!("helm template {CHART} --set config.kubelet_dir=/data")).ok();
    for path in ["/var/lib/kubelet/device-plugins", "/data/pod-resources", "/data/seccomp"] {
        assert!(moved.contains(&format!(" path: \"{path}\"")), "{moved}");
    }

    sh(&format!("helm template {CHART} --set config.cdl=true")).ends(1, &["cdl"]);
    let alone = sh(&format!("helm template {CHART} --set config.sysfsd_only=true")).ok();
    assert!(!alone.contains("AdmissionPolicy") && !alone.contains("/seccomp"), "{alone}");
}

fn container(name: &str, resource: &str, count: u32, context: &Value) -> Value {
    let resources = json!({ "limits": { resource: count } });
    json!({ "name": name, "image": "none", "resources": resources, "securityContext": context })
}

#[test]
fn every_container_of_a_pod_with_our_resources_must_be_filtered() {
    const NEEDS: &str = "localhostProfile: gpugate.json";
    let cluster = Cluster::start();
    cluster.sh(&format!("helm install gpugate {CHART} --namespace kube-system")).ok();

    let local =
        |file| json!({ "seccompProfile": { "type": "Localhost", "localhostProfile": file } });
    let (ours, other, none) = (&local("gpugate.json"), &local("other.json"), &Value::Null);
    let default = &json!({ "seccompProfile": { "type": "RuntimeDefault" } });
    let privileged = &json!({ "privileged": true });
    let user = |context: &Value| container("user", "gpugate.io/gpu-nic", 1, context);
    let side = |context: &Value| container("side", "cpu", 1, context);
    let pod = |context: &Value, init: &[Value], containers: &[Value]| json!({ "securityContext": context, "initContainers": init, "containers": containers });
    let attempt = |spec: Value| cluster.create_pod("job", &spec, "--dry-run=server");
    wait_until("the policy holds", || attempt(pod(none, &[], &[user(none)])).status != 0);

    for spec in [
        pod(ours, &[], &[user(none), side(&json!({ "privileged": false }))]),
        pod(default, &[side(ours)], &[user(ours)]),
        pod(none, &[], &[side(privileged), container("zero", "gpugate.io/gpu", 0, none)]),
        pod(none, &[], &[json!({ "name": "plain", "image": "none" })]),
    ] {
        attempt(spec).ok();
    }
    for (spec, causes) in [
        (pod(none, &[], &[user(none)]), ["container user", NEEDS]),
        (pod(other, &[], &[user(none)]), ["container user", NEEDS]),
        (pod(none, &[], &[user(ours), side(none)]), ["container side", NEEDS]),
        (pod(ours, &[side(default)], &[user(none)]), ["container side", NEEDS]),
        (pod(none, &[user(ours)], &[side(none)]), ["container side", NEEDS]),
        (
            pod(ours, &[], &[user(none), side(privileged)]),
            ["container side", "cannot be privileged"],
        ),
    ] {
        attempt(spec).ends(1, &causes);
    }

    cluster.create_pod("job", &pod(ours, &[], &[user(none)]), "").ok();
    let debug = |context: &Value| {
        let added = json!({ "name": "debug", "image": "none", "securityContext": context });
        let patch = json!({ "spec": { "ephemeralContainers": [added] } });
        cluster.sh(&format!("kubectl patch pod job --subresource ephemeralcontainers -p '{patch}'"))
    };
    debug(default).ends(1, &["container debug", NEEDS]);
    debug(privileged).ends(1, &["container debug", "cannot be privileged"]);
    debug(none).ok();

    let in_class = |class: &str, mut spec: Value| {
        spec["runtimeClassName"] = class.into();
        cluster.sh("kubectl delete pod job --ignore-not-found --force").ok();
        attempt(spec)
    };
    cluster.sh("kubectl get runtimeclass gpugate -o json | sed 's/\"gpugate\"/\"other\"/' | kubectl create -f -").ok();
    let plain = || pod(default, &[side(none)], &[user(none)]);
    in_class("gpugate", plain()).ok();
    let mut sharing = pod(ours, &[], &[user(none)]);
    sharing["shareProcessNamespace"] = true.into();
    attempt(sharing.clone()).ends(1, &["shareProcessNamespace"]);
    in_class("gpugate", sharing).ok();
    let mut mapped = pod(ours, &[], &[user(none)]);
    mapped["hostUsers"] = false.into();
    attempt(mapped.clone()).ends(1, &["hostUsers: false only under"]);
    in_class("gpugate", mapped).ok();
    in_class("other", plain()).ends(1, &[NEEDS, "unless the pod has runtimeClassName: gpugate"]);
    in_class("gpugate", pod(none, &[], &[user(privileged)])).ends(1, &["cannot be privileged"]);
    let upgrade = "--namespace kube-system --set runtimeClass.isDefault=true";
    cluster.sh(&format!("helm upgrade gpugate {CHART} {upgrade}")).ok();
    wait_until("a pod needs no class", || attempt(plain()).status == 0);
    in_class("other", plain()).ends(1, &[NEEDS]);
}
