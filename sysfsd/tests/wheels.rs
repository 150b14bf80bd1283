//! NCCL as pip installs it: the newest wheel, and the oldest that is supported.

#![allow(clippy::unwrap_used)]

mod common;

use std::sync::LazyLock;

use common::{SETUP, SYSFSD, column, json, script};
use integration::sh;
use serde_json::Value;
use tempfile::TempDir;

const POD: &str = "hgx-h100 --gpu 0,1 --uverbs mlx5_0,mlx5_1";
/// NVIDIA published no wheel of 2.22 for aarch64.
const OLDEST: &str = if cfg!(target_arch = "x86_64") { "2.22.3" } else { "2.23.4" };
/// As in Docker, there is no `/dev/fuse`.
const NO_FUSE: &str = "unshare -Urm sh -c 'mount --bind /dev/null /dev/fuse; exec \"$@\"' -";

fn wheel(version: &str) -> String {
    let wheel = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/wheel");
    sh(&format!("{wheel} nvidia-nccl-cu12 {version}")).ok().trim().to_owned()
}

static NEWEST: LazyLock<String> =
    LazyLock::new(|| format!("{} GPUGATE_NCCL={}", *SETUP, wheel("newest")));

/// All that NCCL has chosen.
fn plan(outcome: &Value) -> [&Value; 3] {
    ["graphs", "gpus", "estimates"].map(|key| &outcome[key])
}

#[test]
fn a_machine_with_only_python_finds_its_wheel_and_prints_rings_with_fuse_and_without() {
    for version in ["newest", OLDEST] {
        let home = TempDir::new().unwrap();
        let home = home.path().display();
        sh(&format!("python3 -m venv --without-pip {home}/venv")).ok();
        let run = |wrapper: &str, options: &str| {
            let environment = format!("HOME={home} PATH={home}/venv/bin GPUGATE_LOG=debug");
            sh(&format!("{wrapper} env -i {environment} {SYSFSD} nccl hgx-h100 {options}"))
        };
        run("", "").ends(1, &["`pip install nvidia-nccl-cu12`"]);
        sh(&format!("ln -s {}/nvidia {home}/venv/lib/python3*/site-packages", wheel(version))).ok();

        let mounted = run("", "--json --strict").ends(0, &["over FUSE"]).stdout;
        let copied = run(NO_FUSE, "--json --strict").ends(0, &["a copy of the view"]).stdout;
        let [mounted, copied]: [Value; 2] =
            [mounted, copied].map(|it| serde_json::from_str(&it).unwrap());
        assert_eq!(plan(&mounted), plan(&copied));
        assert_eq!(
            (&mounted["ring_gigabytes"], &mounted["missing_stubs"]),
            (&384.0.into(), &Value::Array(vec![]))
        );
    }
}

#[test]
fn a_wheel_plans_as_the_static_library_of_its_version_does() {
    let archive = json(&format!("{} sysfsd nccl hgx-h100 --json", *SETUP));
    let version = archive["version"].as_str().unwrap().split('+').next().unwrap();
    let shared = json(&format!("{} sysfsd nccl hgx-h100 --json --nccl {}", *SETUP, wheel(version)));
    assert!(archive["library"].as_str().unwrap().ends_with(".a"));
    assert!(shared["library"].as_str().unwrap().ends_with(".so.2"));
    assert_eq!(plan(&archive), plan(&shared));
}

#[test]
fn a_call_without_a_stub_is_reported_and_a_stripped_library_is_refused() {
    let dir = TempDir::new().unwrap();
    let (dir, library) = (dir.path().display(), wheel(OLDEST) + "/nvidia/nccl/lib/libnccl.so.2");
    let run = |options: &str| {
        script(&format!("{} sysfsd nccl {POD} --nccl {dir}/libnccl.so.2 {options}", *SETUP))
    };
    // A later NCCL is this one with a call that no stub has.
    let rename = "s/nvmlDeviceGetFieldValues/nvmlDeviceGetFutureValue/g";
    sh(&format!("LC_ALL=C sed {rename} {library} >{dir}/libnccl.so.2")).ok();
    let report = run("--strict").ends(1, &["missing-stub"]).stdout;
    assert!(report.contains("where: nvmlDeviceGetFutureValue"), "{report}");

    sh(&format!("strip {dir}/libnccl.so.2")).ok();
    run("").ends(1, &["it is stripped", "pip install"]);
}

#[test]
fn nccls_own_log_is_a_source_again() {
    let dir = TempDir::new().unwrap();
    let log = dir.path().join("nccl.log").display().to_string();
    for setup in [&*NEWEST, &*SETUP] {
        let first =
            json(&format!("{setup} sysfsd nccl {POD} --narrow mlx5_1=x4 --json --log {log}"));
        let again = json(&format!("{setup} sysfsd nccl {log} --json"));
        assert_eq!(plan(&first), plan(&again));
    }
}

#[test]
fn the_node_that_holds_the_others_back_is_named_and_fails_a_gate() {
    let dir = TempDir::new().unwrap();
    let run =
        |command: &str| script(&format!("cd {}; {} {command}", dir.path().display(), *NEWEST));
    run(&format!(
        "sysfsd capture {POD} -o good.yaml; sysfsd capture {POD} --port-down mlx5_1 -o bad.yaml"
    ))
    .ok();
    let report = run("sysfsd nccl good.yaml bad.yaml good.yaml --min-bandwidth 90");
    let report = report.ends(1, &["the rings carry 48 GB/s, less than 90"]).stdout;
    assert!(
        report.contains("[slow-node]") && report.contains("where: node1 (bad.yaml, 48 GB/s)"),
        "{report}"
    );
    assert!(report.contains("mlx5_1:1 in bad.yaml"), "{report}");
    run("sysfsd nccl good.yaml --min-bandwidth 90 --strict").ok();
}

#[test]
fn nvlink_joins_the_trays_of_a_rack_and_blackwell_needs_a_newer_nccl() {
    let run = |arguments: &str| json(&format!("{} sysfsd nccl --json {arguments}", *NEWEST));
    let (rack, apart) = (run("gb200-nvl72 --nodes 3"), run("gb200-nvl72 --nvlink-domain 1"));
    assert_eq!(rack["graphs"][0]["channels"][0]["gpus"].as_array().unwrap().len(), 12);
    assert!(rack["network"].is_null() && apart["network"] == "IB");
    assert!(rack["ring_gigabytes"].as_f64() > apart["ring_gigabytes"].as_f64());

    let pod = "hgx-b300 --gpu 0,1 --uverbs mlx5_0,mlx5_1";
    let (new, old) = (run(pod), run(&format!("{pod} --nccl {}", wheel(OLDEST))));
    assert_eq!(column(&new["gpus"][1]["nics"], "path"), ["PIX"]);
    for (outcome, codes) in [(&rack, &[][..]), (&new, &[]), (&old, &["nccl-too-old"])] {
        assert_eq!(column(&outcome["findings"], "code"), codes);
    }
}

#[test]
fn two_runs_are_compared_by_their_settings_rings_and_estimates() {
    let dir = TempDir::new().unwrap();
    let run =
        |command: &str| script(&format!("cd {}; {} {command}", dir.path().display(), *NEWEST));
    run(&format!("sysfsd nccl {POD} --json --svg rings.svg >before.json")).ok();
    assert!(run("cat rings.svg").ok().contains("mlx5_1"));
    let changes = |settings: &str, file: &str| {
        let report = run(&format!("{settings} sysfsd nccl {POD} --compare {file}")).ok();
        Vec::from_iter(report.split_whitespace()).join(" ")
    };
    assert!(changes("", "before.json").contains("No change since before.json"));
    let report = changes("NCCL_IB_HCA==mlx5_0 NCCL_PROTO=Simple", "before.json");
    for change in [
        "NCCL_IB_HCA none -> =mlx5_0",
        "bandwidth 96.0 GB/s -> 48.0 GB/s",
        "AllReduce of 1 KiB Ring LL,",
    ] {
        assert!(report.contains(change), "{change}: {report}");
    }
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/nccl-run-v1.json");
    assert!(changes("", sample).contains("NCCL 2.22.3+cuda12.5 -> "));
    run(&format!("echo [] >other.json; sysfsd nccl {POD} --compare other.json"))
        .ends(1, &["other.json", "is not what"]);
}
