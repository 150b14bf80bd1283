//! Leases, and containers that real runtimes start on them.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, UNIX_EPOCH};

use integration::{Ran, sh, wait_until};
use serde_json::{Value, json};

use crate::installed;

/// The guest's files, but for NVIDIA's, which a lease must bring.
pub(crate) const ROOT: &str = "/run/image/root";
/// podman's default profile, with gpugate's rules.
pub(crate) const MERGED: &str = "/run/image/merged.json";
pub(crate) const PODMAN: &str =
    "podman --root=/run/podman --storage-driver=vfs --events-backend=none";
const RUNC: &str = "runc --systemd-cgroup";

pub(crate) fn read_json(file: &str) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

/// Sends a control request as it is written, and gives the reply.
pub(crate) fn ask(daemon: &str, request: &str) -> String {
    let mut socket = UnixStream::connect(format!("/run/gpugate/{daemon}.sock")).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    std::io::BufRead::lines(std::io::BufReader::new(socket)).next().unwrap().unwrap()
}

/// Mounts a writable copy of the guest's files, without NVIDIA's, on `root` in `dir`.
pub(crate) fn make_image(dir: &str) {
    sh(&format!(
        "mkdir -p {dir}/{{root,upper,work}}; cd {dir}
         mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work image root
         rm root/usr/bin/nvidia-smi root/usr/lib/x86_64-linux-gnu/lib{{cuda,nvidia-}}*
         cp --remove-destination /usr/bin/{{cuda-job,gpu-client}} root/usr/bin"
    ))
    .ok();
}

/// The start of a command line that runs a container under podman, with the merged profile.
pub(crate) fn podman(runtime: &str) -> String {
    format!("{PODMAN} --runtime {runtime} run --rm --network host --security-opt seccomp={MERGED}")
}

pub(crate) fn prepare() {
    installed();
    if fs::exists(MERGED).unwrap() {
        return;
    }
    make_image("/run/image");
    sh(&format!(
        "cd /run/image; runc spec
         cused seccomp-profile --base /usr/share/containers/seccomp.json >{MERGED}"
    ))
    .ok();
}

/// Lines that are in the configuration until this is dropped.
pub(crate) struct Settings;

impl Settings {
    pub(crate) fn of_cused(lines: &[&str]) -> Self {
        let lines = lines.join("\\n  ").replace('/', "\\/");
        sh(&format!("cd /etc/gpugate; sed -i.saved 's/^cused:/&\\n  {lines}/' config.yaml; systemctl restart cused")).ok();
        Self
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        sh("cd /etc/gpugate; mv config.yaml.saved config.yaml; systemctl restart cused");
    }
}

/// What cused logs from some moment on.
pub(crate) struct Log(Duration);

impl Log {
    pub(crate) fn from_now() -> Self {
        Self(UNIX_EPOCH.elapsed().unwrap())
    }

    /// When it first logged an error about a lease, since 1970.
    pub(crate) fn first_error(&self) -> Option<Duration> {
        let since = self.0.as_secs_f64();
        let lines =
            sh(&format!("journalctl -q -u cused -p err -o short-unix --since @{since:.6}")).ok();
        let line = lines.lines().find(|line| line.contains("]: lease "))?;
        Some(Duration::from_secs_f64(line.split(' ').next()?.parse().ok()?))
    }

    pub(crate) fn text(&self) -> String {
        sh(&format!("journalctl -u cused -o cat --since @{:.6}", self.0.as_secs_f64())).ok()
    }
}

/// It is removed when this is dropped.
pub(crate) struct Lease(pub(crate) &'static str);

impl Lease {
    pub(crate) fn new(name: &'static str, options: &str) -> Self {
        prepare();
        let device = sh(&format!("cused lease create {name} {options}")).ok();
        assert_eq!(device, format!("gpugate.io/lease={name}\n"));
        Self(name)
    }

    pub(crate) fn show(&self) -> Value {
        serde_json::from_str(&sh(&format!("cused lease show {} --json", self.0)).ok()).unwrap()
    }

    /// Waits until its only fault is of this kind and has this text. Gives its state.
    #[track_caller]
    pub(crate) fn await_fault(&self, kind: &str, text: &str) -> Value {
        let mut lease = Value::Null;
        wait_until(&format!("the lease says {text:?}"), || {
            lease = self.show();
            let (fault, next) = (&lease["faults"][0], &lease["faults"][1]);
            next.is_null()
                && fault["kind"] == kind
                && fault["cause"].as_str().unwrap().contains(text)
        });
        lease["state"].take()
    }

    #[track_caller]
    pub(crate) fn await_health(&self) {
        wait_until("the lease has no fault", || self.show()["faults"].is_null());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        sh(&format!("cused lease remove --force {}", self.0));
    }
}

/// runc's default container, in a network of its own, with the merged profile and the leases'
/// CDI specs applied.
pub(crate) fn spec(leases: &[&Lease]) -> Value {
    let mut spec = read_json("/run/image/config.json");
    spec["root"] = json!({ "path": ROOT });
    spec["process"]["terminal"] = json!(false);
    spec["process"]["args"] = json!(["sleep", "infinity"]);
    spec["linux"]["seccomp"] = read_json(MERGED);
    spec["linux"]["devices"] = json!([]);
    spec["hooks"] = json!({ "createRuntime": [] });
    let mut add = |list: &str, item: Value| {
        spec.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
    };
    for lease in leases {
        let cdi = read_json(&format!("/var/run/cdi/gpugate-{}.json", lease.0));
        let edits =
            |kind: &str| cdi["devices"][0]["containerEdits"][kind].as_array().unwrap().clone();
        for node in edits("deviceNodes") {
            let (major, minor, access) = (&node["major"], &node["minor"], &node["permissions"]);
            let rule = json!({ "allow": true, "type": "c", "major": major, "minor": minor, "access": access });
            add("/linux/resources/devices", rule);
            add("/linux/devices", node);
        }
        for mut mount in edits("mounts") {
            mount["source"] = mount["hostPath"].take();
            mount["destination"] = mount["containerPath"].take();
            add("/mounts", mount);
        }
        edits("env").into_iter().for_each(|variable| add("/process/env", variable));
        edits("hooks").into_iter().for_each(|hook| add("/hooks/createRuntime", hook));
    }
    spec
}

/// Soft-RoCE sends only from the host's network.
pub(crate) fn in_host_network(mut spec: Value) -> Value {
    spec["linux"]["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "network");
    spec
}

/// It is killed and deleted when this is dropped.
pub(crate) struct Container(&'static str);

impl Container {
    /// With what runc has printed, if it does not start.
    pub(crate) fn try_start(id: &'static str, spec: &Value) -> Result<Self, String> {
        let bundle = format!("/run/bundles/{id}");
        fs::create_dir_all(&bundle).unwrap();
        fs::write(format!("{bundle}/config.json"), spec.to_string()).unwrap();
        let ran = sh(&format!("{RUNC} run --detach --pid-file {bundle}/pid -b {bundle} {id}"));
        let container = Self(id);
        if ran.status == 0 { Ok(container) } else { Err(ran.stderr) }
    }

    #[track_caller]
    pub(crate) fn start(id: &'static str, spec: &Value) -> Self {
        Self::try_start(id, spec).unwrap()
    }

    pub(crate) fn pid(&self) -> String {
        fs::read_to_string(format!("/run/bundles/{}/pid", self.0)).unwrap()
    }

    /// The command line that runs a script in it.
    pub(crate) fn command(&self, script: &str) -> String {
        format!("exec {RUNC} exec {} bash -ec '{}'", self.0, script.replace('\'', r"'\''"))
    }

    #[track_caller]
    pub(crate) fn exec(&self, script: &str) -> Ran {
        sh(&self.command(script))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        sh(&format!("{RUNC} delete --force {}", self.0));
    }
}

/// Both ends of an exchange, in the host's network. It prints `20 iters`.
pub(crate) const TRAFFIC: &str = "ibv_rc_pingpong -e -g 1 -n 20 >/dev/null &
    until grep -q ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $!; sleep 0.1; done
    ibv_rc_pingpong -e -g 1 -n 20 127.0.0.1 | grep -o '20 iters'; wait $!";

/// Prints the first digit of each GPU's UUID, which is its minor plus one.
pub(crate) const GPUS: &str = r"nvidia-smi -L | sed 's/.*GPU-\(.\).*/GPU-\1/'";
