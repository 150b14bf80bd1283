//! Static pods whose containers run what they are told.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};

use crate::node::wait_until;

pub(crate) const IMAGE: &str = "registry.example/test:1";
/// Each container's requests and answers, under its name.
const TALK: &str = "/run/pods/talk";
/// Cheaper than an exec through containerd. It holds the FIFO open for writing too, or it would
/// read an end of file, and exit, whenever it came back before the last writer had closed.
const AGENT: &str = r#"trap exit TERM; cd /talk; exec 3<>$0.in; echo >>$0.starts
while read -r line <&3; do (set -e; eval "$line") >$0.out 2>&1; echo $? >$0.status; done"#;

pub(crate) struct Container(pub(crate) &'static str);

impl Container {
    /// Its part of a pod's spec, with one of each of these resources.
    pub(crate) fn spec(&self, resources: &[&str]) -> Value {
        mkfifo(&*format!("{TALK}/{}.in", self.0), Mode::S_IRWXU).unwrap();
        let limits: Value = resources.iter().map(|it| (format!("gpugate.io/{it}"), 1)).collect();
        json!({
            "name": self.0, "image": IMAGE, "imagePullPolicy": "Never",
            "command": ["sh", "-c", AGENT, self.0], "resources": { "limits": limits },
            "volumeMounts": [{ "name": "talk", "mountPath": "/talk" }],
        })
    }

    fn read(&self, ending: &str) -> String {
        fs::read_to_string(format!("{TALK}/{}.{ending}", self.0)).unwrap_or_default()
    }

    pub(crate) fn starts(&self) -> usize {
        self.read("starts").len()
    }

    /// Has it start on one line of shell, once it runs.
    #[track_caller]
    pub(crate) fn begin(&self, line: &str) {
        wait_until(&format!("{} starts", self.0), || self.starts() > 0);
        fs::write(format!("{TALK}/{}.status", self.0), "").unwrap();
        // A plain open would wait for good if the container had died.
        let mut options = fs::File::options();
        options.write(true).custom_flags(nix::libc::O_NONBLOCK);
        wait_until(&format!("{} listens", self.0), || {
            let pipe = options.open(format!("{TALK}/{}.in", self.0));
            pipe.and_then(|mut pipe| pipe.write_all(format!("{line}\n").as_bytes())).is_ok()
        });
    }

    /// Whether that line succeeded, and its output.
    #[track_caller]
    pub(crate) fn end(&self) -> (bool, String) {
        wait_until(&format!("{} answers", self.0), || !self.read("status").is_empty());
        (self.read("status") == "0\n", self.read("out"))
    }

    /// The output of a line that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> String {
        self.begin(line);
        let (succeeded, output) = self.end();
        assert!(succeeded, "`{line}` failed in {}:\n{output}", self.0);
        output
    }
}

/// The spec of a pod with gpugate's profile.
pub(crate) fn filtered(containers: &[Value]) -> Value {
    let mut spec = unfiltered(containers);
    let profile = json!({ "type": "Localhost", "localhostProfile": "gpugate.json" });
    spec["securityContext"] = json!({ "seccompProfile": profile });
    spec
}

pub(crate) fn unfiltered(containers: &[Value]) -> Value {
    json!({ "containers": containers, "volumes": [{ "name": "talk", "hostPath": { "path": TALK } }] })
}

pub(crate) fn apply(name: &str, mut spec: Value) {
    spec["hostNetwork"] = true.into();
    spec["terminationGracePeriodSeconds"] = 1.into();
    let pod =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec });
    fs::write("/run/pods/new", pod.to_string()).unwrap();
    fs::rename("/run/pods/new", format!("/run/pods/manifests/{name}")).unwrap();
}

pub(crate) fn delete(name: &str) {
    fs::remove_file(format!("/run/pods/manifests/{name}")).unwrap();
}
