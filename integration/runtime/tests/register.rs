//! Engines' files, as people have them.

#![allow(clippy::unwrap_used)]

use std::fs;

use integration::{Ran, sh};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_gpugate-runtime");
const DOCKER: &str =
    "{\n    \"default-runtime\": \"nvidia\",\r\n    \"runtimes\": {\"nvidia\": {\"path\": \"n\"}}}";
const CONTAINERD: &str = r#"# The operator's own.
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
  default_runtime_name = "nvidia"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = { SystemdCgroup = true }
"#;

struct Settings(&'static str, TempDir);

impl Settings {
    fn new(engine: &'static str, text: &[u8]) -> Self {
        let settings = Self(engine, TempDir::new().unwrap());
        if !text.is_empty() {
            settings.write(text);
        }
        settings
    }

    fn write(&self, text: &[u8]) {
        fs::write(self.1.path().join("file"), text).unwrap();
    }

    fn read(&self) -> Vec<u8> {
        fs::read(self.1.path().join("file")).unwrap_or_default()
    }

    fn text(&self) -> String {
        String::from_utf8(self.read()).unwrap()
    }

    fn run(&self, command: &str) -> Ran {
        sh(&format!("cd {}; {PROGRAM} {command} {} --file file", self.1.path().display(), self.0))
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.1).unwrap().count()
    }
}

#[test]
fn unregistering_gives_back_the_same_bytes() {
    let with_bom = format!("\u{feff}{}", CONTAINERD.replace('\n', "\r\n"));
    let empty = ["docker", "containerd", "crio", "podman"].map(|engine| (engine, ""));
    let written = [DOCKER, CONTAINERD, &with_bom, "version = 3"];
    let engines = ["docker", "containerd", "containerd", "containerd"];
    for (engine, text) in engines.into_iter().zip(written).chain(empty) {
        let settings = Settings::new(engine, text.as_bytes());
        for command in ["register --default", "register", "register --default"] {
            settings.run(command).ok();
            let now = settings.text();
            assert_eq!(now.matches(PROGRAM).count(), 1, "{now}");
            let is_default = now.contains("= \"gpugate\"") || now.contains(": \"gpugate\"");
            assert_eq!(is_default, command.ends_with("default"), "{now}");
        }
        for _ in 0..2 {
            settings.run("unregister").ok();
            assert_eq!(
                (&*settings.text(), settings.files()),
                (text, usize::from(!text.is_empty()))
            );
        }
    }
}

#[test]
fn an_empty_file_stays_as_the_engine_may_be_told_to_read_it() {
    let settings = Settings::new("containerd", b"");
    settings.write(b"");
    settings.run("register").ok();
    settings.run("unregister").ok();
    assert_eq!((&*settings.text(), settings.files()), ("", 1));
}

#[test]
fn later_changes_are_kept_and_the_old_default_returns() {
    for (engine, text, from, to) in [
        ("docker", DOCKER, "\"features\"", "\"debug\": true, \"features\""),
        ("containerd", CONTAINERD, "version = 2", "version = 2\ndebug.level = 'info'"),
    ] {
        let settings = Settings::new(engine, text.as_bytes());
        settings.run("register --default").ok();
        settings.write(settings.text().replace(from, to).as_bytes());
        settings.run("unregister").ok();
        let now = settings.text();
        let default = now.lines().find(|line| line.contains("default")).unwrap();
        assert!(now.contains("debug") && !now.contains("gpugate"), "{now}");
        assert!(default.contains("nvidia"), "{now}");
    }
}

#[test]
fn under_containerd_the_runtime_has_runcs_settings() {
    let settings = Settings::new("containerd", CONTAINERD.as_bytes());
    settings.run("register").ok();
    let document: toml_edit::DocumentMut = settings.text().parse().unwrap();
    let cri = &document["plugins"]["io.containerd.grpc.v1.cri"];
    let options = &cri["containerd"]["runtimes"]["gpugate"]["options"];
    assert_eq!(
        [&cri["enable_cdi"], &options["SystemdCgroup"]].map(|it| it.as_bool()),
        [Some(true); 2]
    );
    assert_eq!(options["BinaryName"].as_str(), Some(PROGRAM));
    assert!(settings.text().starts_with("# The operator's own.\n"));
}

#[test]
fn a_file_that_cannot_take_the_runtime_is_left_as_it_is() {
    for (engine, text, cause) in [
        ("docker", "{\n\"debug\": true,\n}", "line 3"),
        ("docker", "{\"runtimes\": []}", "\"runtimes\" is not an object"),
        ("containerd", "version = 2\n[plugins", "line 2"),
        ("containerd", "root = '/data'", "no `version` of 2 or later"),
        ("containerd", "disabled_plugins = ['cri']", "register with docker"),
        ("podman", "engine = 1", "\"engine\" is not a table"),
    ] {
        let settings = Settings::new(engine, text.as_bytes());
        settings.run("register").ends(125, &["file: ", cause]);
        assert_eq!((&*settings.text(), settings.files()), (text, 1));
    }
}

#[test]
fn podmans_operator_is_told_if_crun_cannot_checkpoint() {
    for (status, is_told) in [(0, false), (1, true)] {
        let dir = TempDir::new().unwrap();
        let ran = sh(&format!(
            "cd {}; cp {PROGRAM} .; ln -s gpugate-runtime gpugate-crun
             printf '#!/bin/sh\\nexit {status}' >crun; chmod +x crun
             PATH=$PWD ./gpugate-runtime register podman --file file",
            dir.path().display()
        ));
        let cure = format!("`--runtime {}/gpugate-runtime`", dir.path().display());
        assert_eq!((ran.status, ran.stderr.contains(&cure)), (0, is_told), "{ran:?}");
    }
}
