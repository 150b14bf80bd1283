//! The DRA driver under the chart's role, with a real scheduler. The test plays kubelet, and the
//! daemons are stubs; `cluster.rs` has real ones.

use gpugate_device_plugin::api::connect;
use gpugate_device_plugin::api::dra::dra_plugin_client::DraPluginClient;
use gpugate_device_plugin::api::dra::{Claim, Claims, Preparation};
use integration::{Running, wait_until};
use serde_json::{Value, json};

use crate::control_plane::{Cluster, devices_of, documented_template};
use crate::daemons::Daemons;
use crate::{CHART, PLUGIN};

/// Makes the node `one`, and what the plugin needs on it.
fn add_node(cluster: &Cluster) {
    let room = json!({ "cpu": 8, "memory": "8Gi", "pods": 20 });
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "one" }, "status": { "allocatable": room } });
    cluster.apply(&node, "").ok();
    let token = cluster.sh(&format!(
        "kubectl taint node one node.kubernetes.io/not-ready- >&2; mkdir device-plugins plugins_registry
         echo >seccomp.json; echo \"{{ format: gpugate-config, version: 2, run_dir: $PWD, kubernetes: {{
           kubelet_dir: $PWD, poll_seconds: 1, resources: [], dra: {{ enabled: true, shares: 1 }} }} }}\" >config
         helm install gpugate {CHART} --namespace kube-system --set config.dra.enabled=true >&2
         kubectl create token gpugate-dra -n kube-system --bound-object-kind Node --bound-object-name one"
    ));
    cluster.write_kubeconfig(
        "driver",
        &format!("127.0.0.1:{}", cluster.port),
        Some(token.ok().trim()),
    );
}

fn start_driver(cluster: &Cluster) -> Running {
    let driver =
        cluster.spawn(&format!("env NODE_NAME=one KUBECONFIG=driver {PLUGIN} --config config"));
    let socket = cluster.dir().join("plugins/gpugate.io/dra.sock");
    wait_until("it listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    driver
}

/// Prepares a claim, or else releases it. Gives the lease's CDI name, or the error.
fn ask(cluster: &Cluster, claim: &Value, prepares: bool) -> String {
    let text = |key: &str| claim["metadata"][key].as_str().unwrap().to_owned();
    let claim = Claim { namespace: text("namespace"), uid: text("uid"), name: text("name") };
    let (uid, claims) = (text("uid"), Claims { claims: vec![claim] });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let socket = cluster.dir().join("plugins/gpugate.io/dra.sock");
        let mut client = DraPluginClient::new(connect(&socket).await.unwrap());
        if !prepares {
            return client.node_unprepare_resources(claims).await.unwrap().get_ref().by_uid[&uid]
                .error
                .clone();
        }
        let reply = client.node_prepare_resources(claims).await.unwrap();
        let Preparation { devices, error } = &reply.get_ref().by_uid[&uid];
        devices.first().map_or(error, |device| &device.cdi_devices[0]).clone()
    })
}

fn pod(template: &str) -> Value {
    let claims = json!([{ "name": "it", "resourceClaimTemplateName": template }]);
    let main =
        json!({ "name": "main", "image": "none", "resources": { "claims": [{ "name": "it" }] } });
    let profile = json!({ "type": "Localhost", "localhostProfile": "gpugate.json" });
    json!({ "resourceClaims": claims, "containers": [main], "securityContext": { "seccompProfile": profile } })
}

fn schedule(cluster: &Cluster, name: &str, template: &str) -> Value {
    cluster.create_pod(name, &pod(template), "").ok();
    wait_until("the claim is allocated", || cluster.claim_of(name).is_some());
    cluster.claim_of(name).unwrap()
}

#[test]
fn claims_get_leases_of_the_devices_that_the_scheduler_chose() {
    let cluster = Cluster::start_whole();
    add_node(&cluster);
    let daemons = Daemons::start(cluster.dir(), &["sysfsd", "cused"]);
    let daemons = || daemons.lock().unwrap();
    let on = |switch| json!({ "pcie_switch": switch, "product": "é".repeat(40) });
    daemons().devices["gpu_details"] = json!({ "a": on("left"), "b": on("right") });
    daemons().devices["nic_details"] = json!({ "x": on("right"), "y": on("left") });
    let driver = start_driver(&cluster);
    let await_devices =
        |count| wait_until("the slices are right", || cluster.devices().len() == count);
    await_devices(4);
    cluster.sh("kubectl delete resourceslices --all").ok();
    await_devices(4);
    let foreign = "kubectl get resourceslices -o json | sed 's/\"one\"/\"two\"/; s/\"name\": \"one-/&2/' | kubectl --kubeconfig driver create -f -";
    cluster.sh(foreign).ends(1, &["only its own node's ResourceSlices"]);

    let mut template = documented_template();
    cluster.apply(&template, "").ok();
    let mut unfiltered = pod("gpu-nic");
    unfiltered["securityContext"].take();
    cluster.create_pod("bare", &unfiltered, "").ends(1, &["localhostProfile: gpugate.json"]);
    let first = schedule(&cluster, "first", "gpu-nic");
    assert_eq!(devices_of(&first), ["gpu-a", "nic-y"]);
    let lease = format!("claim-{}", first["metadata"]["uid"].as_str().unwrap());
    assert_eq!(ask(&cluster, &first, true), format!("gpugate.io/lease={lease}"));
    let made = daemons().made.clone();
    assert_eq!([&made[&lease]["gpus"], &made[&lease]["nics"]], [&json!(["a"]), &json!(["y"])]);

    driver.signal_and_wait("SIGKILL");
    let _driver = start_driver(&cluster);
    assert_eq!(ask(&cluster, &first, true), format!("gpugate.io/lease={lease}"));
    assert_eq!(daemons().made, made);

    let parameters = json!({ "apiVersion": "gpugate.io/v1", "kind": "LeaseParameters", "capabilities": ["profiling"] });
    template["metadata"]["name"] = "greedy".into();
    template["spec"]["spec"]["devices"]["config"] =
        json!([{ "opaque": { "driver": "gpugate.io", "parameters": parameters } }]);
    cluster.apply(&template, "").ok();
    let greedy = schedule(&cluster, "greedy", "greedy");
    assert_eq!(devices_of(&greedy), ["gpu-b", "nic-x"]);
    assert!(ask(&cluster, &greedy, true).contains("profiling is the operator's to allow"));
    assert_eq!(ask(&cluster, &greedy, false), "");

    // No kubelet releases the first claim, and its container ends only later.
    cluster.sh("kubectl delete pod first --force").ok();
    daemons().refusal = Some("a container runs on it");
    let next = schedule(&cluster, "next", "gpu-nic");
    let refusal = ask(&cluster, &next, true);
    assert!(refusal.contains("is in use by the claim default/first-it-"), "{refusal}");
    daemons().refusal = None;
    assert!(ask(&cluster, &next, true).starts_with("gpugate.io/lease=claim-"));
    assert!(!daemons().made.contains_key(&lease));
    assert_eq!((ask(&cluster, &next, false), daemons().made.len()), (String::new(), 0));

    // What the device plugin has handed out, or is broken, is withdrawn.
    let labels = json!({ "gpugate.io/resource": "gpugate.io/gpu", "gpugate.io/ids": "gpu-a" });
    daemons().made.insert("plugin".into(), json!({ "name": "plugin", "labels": labels }));
    daemons().devices["nics"][0]["healthy"] = false.into();
    await_devices(2);
    let instances = (0..200).map(|n| json!({ "uuid": format!("MIG-{n}"), "profile": "1g.10gb" }));
    daemons().devices["mig"] = json!({ "b": Vec::from_iter(instances) });
    await_devices(201);
    let devices = &mut template["spec"]["spec"]["devices"];
    *devices = json!({ "requests": [{ "name": "it", "exactly": { "deviceClassName": "mig.gpugate.io" } }] });
    template["metadata"]["name"] = "mig".into();
    cluster.apply(&template, "").ok();
    ask(&cluster, &schedule(&cluster, "mig", "mig"), true);
    assert!(
        daemons()
            .made
            .values()
            .any(|it| it["gpus"][0].as_str().is_some_and(|it| it.starts_with("MIG-")))
    );
    daemons().devices["mig"] = json!({});
    await_devices(2);
}
