//! Whether a container concerns gpugate. This asks no daemon and needs no configuration, so that
//! neither can keep any other container from starting.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use service::config::Config;
use service::control::cused::{LEASE_KIND, PRELOAD_PATH, wanted_device};
use service::kubelet::{self, DeviceCheckpoint};

/// containerd's annotation with the pod's UID, and CRI-O's.
const POD_UID: [&str; 2] = ["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"];

#[derive(Deserialize)]
struct Spec {
    mounts: Option<Vec<Mount>>,
    hooks: Option<BTreeMap<String, Option<Vec<Hook>>>>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Mount {
    destination: String,
    source: Option<String>,
}

#[derive(Deserialize)]
struct Hook {
    args: Option<Vec<String>>,
}

/// Whether the container has a lease, asks for one, or is in a pod that has one. A bundle that
/// cannot be read is the runtime's to report.
pub(crate) fn concerns_us(bundle: &Path) -> bool {
    let spec = fs::read(bundle.join("config.json")).ok();
    spec.and_then(|bytes| serde_json::from_slice(&bytes).ok()).is_some_and(|spec| concerns(&spec))
}

fn concerns(spec: &Spec) -> bool {
    let hooks = spec.hooks.iter().flat_map(BTreeMap::values).flatten().flatten();
    let mut pods =
        spec.annotations.iter().flat_map(|all| POD_UID.map(|key| all.get(key))).flatten();
    spec.mounts.iter().flatten().any(|mount| mount.destination == PRELOAD_PATH)
        || hooks.flat_map(|hook| &hook.args).any(|args| wanted_device(args).is_some())
        || pods.any(|pod| kubelet_roots(spec, pod).iter().any(|root| may_have_lease(root, pod)))
}

/// kubelet's `--root-dir` shows in the mounts of a pod's containers, but not in its sandbox's.
fn kubelet_roots(spec: &Spec, pod: &str) -> BTreeSet<PathBuf> {
    let (mounts, below) = (spec.mounts.iter().flatten(), format!("/pods/{pod}/"));
    let shown = mounts.filter_map(|mount| Some(mount.source.as_ref()?.split_once(&below)?.0));
    let configured = Config::load(None).ok().map(|config| config.kubernetes.kubelet_dir);
    shown.chain([kubelet::USUAL_ROOT]).map(PathBuf::from).chain(configured).collect()
}

/// In doubt a container gets the rules, which cost it little. Without them, it could use a
/// promoted fd.
fn may_have_lease(root: &Path, pod: &str) -> bool {
    has_lease(root, pod).unwrap_or_else(|error| {
        tracing::warn!("taking the pod {pod} for one with a lease: {error:#}");
        true
    })
}

/// An operator names the resources, so a lease is told by the plugin's reply. Protobuf keeps its
/// strings as they are.
fn has_lease(root: &Path, pod: &str) -> Result<bool> {
    let checkpoint = DeviceCheckpoint::read(&root.join(kubelet::DEVICE_PLUGINS))?;
    let own = checkpoint.iter().flat_map(|it| &it.entries).filter(|entry| entry.pod == pod);
    let mut replies = own.map(|entry| String::from_utf8_lossy(&entry.reply));
    Ok(replies.any(|reply| reply.contains(LEASE_KIND) || reply.contains(PRELOAD_PATH))
        || kubelet::has_claim(root, pod)?)
}

#[test]
fn a_sidecar_is_known_by_its_pods_devices_or_claims_wherever_kubelet_keeps_them() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    let root = tempfile::tempdir().unwrap();
    let found = |key: &str| {
        ["cdi", "mounts", "claim", "other", "unknown"].map(|pod| {
            let source = root.path().join("pods").join(pod).join("etc-hosts");
            let mounts = json!([{ "destination": "/etc/hosts", "source": source }]);
            let spec = json!({ "annotations": { key: pod }, "hooks": null, "mounts": mounts });
            concerns(&Spec::deserialize(spec).unwrap())
        })
    };
    assert_eq!(found(POD_UID[0]), [false; 5]);

    let entry = |pod, reply: &str| {
        let reply = BASE64_STANDARD.encode(reply);
        json!({ "PodUID": pod, "ContainerName": "c", "ResourceName": "r", "AllocResp": reply })
    };
    let entries = [
        entry("cdi", "*\x16\n\x14gpugate.io/lease=job"),
        entry("mounts", PRELOAD_PATH),
        entry("other", "*\x12\n\x10example.com/fpga"),
    ];
    let claims = [("claim", "gpugate.io"), ("other", "example.com")]
        .map(|(pod, driver)| json!({ "PodUIDs": { pod: {} }, "DriverState": { driver: {} } }));
    let files = [
        ("device-plugins/kubelet_internal_checkpoint", json!({ "PodDeviceEntries": entries })),
        ("dra_manager_state", json!({ "ClaimInfoStateList": claims }).to_string().into()),
    ]
    .map(|(file, data)| (root.path().join(file), json!({ "Data": data }).to_string()));
    fs::create_dir(root.path().join("device-plugins")).unwrap();
    files.iter().for_each(|(file, text)| fs::write(file, text).unwrap());
    assert_eq!(POD_UID.map(found), [[true, true, true, false, false]; 2]);

    for (file, text) in &files {
        for damaged in [&text[..20], &text.replace("Pod", "Other")] {
            fs::write(file, damaged).unwrap();
            assert_eq!(found(POD_UID[0]), [true; 5], "{damaged}");
        }
        fs::write(file, text).unwrap();
    }
}
