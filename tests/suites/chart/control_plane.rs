//! A real API server on loopback, and the scheduler and controllers where a test needs them.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use integration::{Ran, Running, sh, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The first address of the range of services, at which pods find the API server.
pub(crate) const SERVICE_ADDRESS: &str = "10.0.2.129";

pub(crate) struct Cluster {
    servers: Vec<Running>,
    pub(crate) port: u16,
    dir: TempDir,
}

pub(crate) fn free_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap().port())
}

impl Cluster {
    /// An API server alone, whose pods need no service account.
    pub(crate) fn start() -> Self {
        Self::start_with("--disable-admission-plugins ServiceAccount")
    }

    pub(crate) fn start_whole() -> Self {
        let mut cluster = Self::start_with("");
        let controllers = "daemonset,garbagecollector,resourceclaim-controller,root-ca-cert-publisher,serviceaccount";
        for command in [
            "kube-scheduler".to_owned(),
            format!(
                "kube-controller-manager --root-ca-file apiserver.crt --controllers {controllers}"
            ),
        ] {
            let options = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0";
            cluster.servers.insert(0, cluster.spawn(&format!("{command} {options}")));
        }
        wait_until("pods can be made", || {
            cluster.sh("kubectl get serviceaccount default").status == 0
        });
        cluster
    }

    fn start_with(options: &str) -> Self {
        let [client, peer, port] = free_ports();
        let mut cluster = Self { servers: Vec::new(), port, dir: TempDir::new().unwrap() };
        cluster.write_kubeconfig("kubeconfig", &format!("127.0.0.1:{port}"), None);
        cluster.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -keyout key -out certificate
             echo $PWD,it,1,system:masters >tokens").ok();
        let etcd = cluster.spawn(&format!(
            "etcd --listen-client-urls http://127.0.0.1:{client} --unsafe-no-fsync \
             --advertise-client-urls http://127.0.0.1:{client} --listen-peer-urls http://127.0.0.1:{peer}"
        ));
        let mut server = cluster.spawn(&format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:{client} --cert-dir . \
             --bind-address 127.0.0.1 --secure-port {port} --advertise-address 127.0.0.1 \
             --endpoint-reconciler-type none --token-auth-file tokens --authorization-mode RBAC \
             --service-account-key-file key --service-account-signing-key-file key \
             --service-account-issuer test --service-cluster-ip-range {SERVICE_ADDRESS}/25 \
             --kubelet-client-certificate certificate --kubelet-client-key key \
             --kubelet-preferred-address-types Hostname --allow-privileged {options}"
        ));
        server.await_output("Serving securely");
        cluster.servers = vec![server, etcd];
        wait_until("it is ready", || cluster.sh("kubectl get --raw /readyz").status == 0);
        cluster
    }

    /// The directory of its keys, in which all its commands run.
    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Without a token, the file is an administrator's.
    pub(crate) fn write_kubeconfig(&self, file: &str, server: &str, token: Option<&str>) {
        let token = token.or(self.dir().to_str());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "users": [{ "name": "it", "user": { "token": token } }],
            "clusters": [{ "name": "it", "cluster": {
                "server": format!("https://{server}"), "insecure-skip-tls-verify": true,
            } }],
        });
        fs::write(self.dir().join(file), config.to_string()).unwrap();
    }

    pub(crate) fn spawn(&self, command: &str) -> Running {
        Running::start(&format!("cd {}; exec {command}", self.dir().display()))
    }

    pub(crate) fn sh(&self, script: &str) -> Ran {
        let dir = self.dir().display();
        sh(&format!("cd {dir}; export HOME={dir} KUBECONFIG={dir}/kubeconfig; {script}"))
    }

    pub(crate) fn apply(&self, object: &Value, options: &str) -> Ran {
        fs::write(self.dir().join("object"), object.to_string()).unwrap();
        self.sh(&format!("kubectl create --validate=false -f object {options}"))
    }

    pub(crate) fn create_pod(&self, name: &str, spec: &Value, options: &str) -> Ran {
        let metadata = json!({ "name": name });
        self.apply(
            &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
            options,
        )
    }

    pub(crate) fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("kubectl get {what} -o json")).ok()).unwrap()
    }

    /// The devices of all ResourceSlices.
    pub(crate) fn devices(&self) -> Vec<Value> {
        let slices = self.get("resourceslices");
        let slices = slices["items"].as_array().unwrap().iter();
        slices.flat_map(|slice| slice["spec"]["devices"].as_array().unwrap().clone()).collect()
    }

    /// The claim of a pod that has one, once the scheduler has allocated it.
    pub(crate) fn claim_of(&self, pod: &str) -> Option<Value> {
        let pod = self.get(&format!("pod {pod}"));
        let name = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"].as_str()?;
        Some(self.get(&format!("resourceclaim {name}")))
            .filter(|it| it["status"]["allocation"].is_object())
    }
}

/// The names of an allocated claim's devices.
pub(crate) fn devices_of(claim: &Value) -> Vec<&str> {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array().unwrap();
    results.iter().map(|result| result["device"].as_str().unwrap()).collect()
}

/// The template that docs/dra.md shows, for a GPU and a NIC on one switch.
pub(crate) fn documented_template() -> Value {
    let page = include_str!("../../../docs/dra.md");
    let block = page.split("```yaml\n").nth(1).unwrap();
    serde_saphyr::from_str(block.split("---").next().unwrap()).unwrap()
}
