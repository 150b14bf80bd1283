//! The configuration as people write it.

#![allow(clippy::unwrap_used)]

use service::config::Config;

const START: &str = "format: gpugate-config\nversion: 1\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("node.yaml");
    std::fs::write(&file, bytes).unwrap();
    Config::load(Some(&file))
        .map(|config| format!("{config:?}"))
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn each_version_opens_however_it_was_saved() {
    let sample = include_str!("samples/config-v1.yaml");
    let clean = load(sample).unwrap();
    for setting in
        ["/run/other", "hgx-h100", "[::1]:9411", "allow_unsealed: true", "/opt/nvidia/lib"]
    {
        assert!(clean.contains(setting), "{setting}: {clean}");
    }
    let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16, format!("---\n{}", sample.trim_end()).as_bytes()] {
        assert_eq!(load(saved).unwrap(), clean);
    }
}

#[test]
fn version_2_gives_resources_mig_instances_and_channels() {
    let sample = include_str!("samples/config-v2.yaml");
    let config = load(sample).unwrap();
    assert!(config.contains("mig: Some(\"1g.10gb\")") && config.contains("imex_channel: Some(3)"));
    for (old, new, cause) in [
        ("1g.10gb", "true", "is not `any` or a MIG profile"),
        ("channel: 3", "channel: -1", "is not a channel's number"),
        ("kind: gpu\n", "kind: nic\n", "goes only with the kind gpu"),
        ("kind: gpu-nic", "kind: nic", "takes no imex_channel"),
        ("imex_channel: 3", "capabilities: [imex-channel]", "but no imex_channel"),
        ("  resources", "  sysfsd_only: true\n  resources", "turn sysfsd_only off"),
    ] {
        let error = load(sample.replace(old, new)).unwrap_err();
        assert!(error.contains(cause) && error.contains("line "), "{error}");
    }
}

#[test]
fn version_2_has_a_dra_driver_and_several_nics_for_a_gpu() {
    let sample = include_str!("samples/config-v2-dra.yaml");
    let config = load(sample).unwrap();
    assert!(config.contains("nics_per_gpu: 4") && config.contains("enabled: true, shares: 8"));
    load(format!("{START}kubernetes: {{ resources: [], dra: {{ enabled: true }} }}")).unwrap();
    for (old, new, cause) in [
        ("gpu: 4", "gpu: 0", "is not a number from 1 to 16"),
        ("kind: gpu-nic", "kind: nic", "needs the kind gpu-nic"),
        ("profiling", "flying", "is not a capability"),
        ("  dra", "  cdi: false\n  dra", "turn cdi on"),
    ] {
        let error = load(sample.replace(old, new)).unwrap_err();
        assert!(error.contains(cause) && error.contains("line "), "{error}");
    }
}

#[test]
fn the_packaged_file_has_the_defaults_and_its_comments_are_settings() {
    let packaged = include_str!("../../../packaging/config.yaml");
    assert_eq!(load(packaged).unwrap(), format!("{:?}", Config::default()));
    let is_setting = |text: &str| {
        text.split_once(": ")
            .is_some_and(|(key, _)| key.bytes().all(|it| matches!(it, b'a'..=b'z' | b'_')))
    };
    let uncomment = |line: &str| match line.split_once("# ") {
        Some((indent, rest)) if is_setting(rest) => format!("{indent}{rest}\n"),
        _ => format!("{line}\n"),
    };
    let all = load(packaged.lines().map(uncomment).collect::<String>()).unwrap();
    assert!(all.contains("127.0.0.1:9411") && all.contains("containers/seccomp.json"), "{all}");
}

#[test]
fn a_comment_may_have_any_number_of_lines() {
    let comment = "  # A note.\n".repeat(1000);
    let text =
        format!("format: gpugate-config\nversion: 1\ncused:\n{comment}  require_profile: true\n");
    assert!(load(text).unwrap().contains("require_profile: true"));
}

#[test]
fn an_operator_who_has_written_against_unlisted_drivers_keeps_refusing_them() {
    for (key, requires, allows) in [
        ("", false, false),
        ("require_listed_driver: true", true, false),
        ("allow_unlisted_driver: false", true, false),
        ("allow_unlisted_driver: true", false, true),
    ] {
        let config = load(format!("{START}cused:\n  {key}\n")).unwrap();
        let meaning = format!("require_listed_driver: {requires}, allow_unlisted_driver: {allows}");
        assert!(config.contains(&meaning), "{key}: {config}");
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (rest, causes) in [
        ("cused:\n  metric: 127.0.0.1:1\n", ["line 4", "metric"]),
        ("sysfsd:\n  metrics: 9410\n", ["line 4", "such as 127.0.0.1:9410"]),
        ("cused:\n  privileged: [root]\n", ["line 4", "\"root\" is not a capability"]),
        ("cused:\n  allow_unsealed: maybe\n", ["line 4", "bool"]),
        (
            "cused:\n  allow_unlisted_driver: true\n  require_listed_driver: true\n",
            ["line ", "both true; remove one"],
        ),
        ("slurm:\n  devices: [/dev/../etc/passwd]\n", ["line 4", "not a path below /dev"]),
        ("slurm:\n  nic_choice: near\n", ["line 4", "nearest"]),
        ("run_dir: run\n", ["line 3", "not an absolute path"]),
        ("run_dir: /a\nrun_dir: /b\n", ["line 4", "duplicate"]),
    ] {
        let error = load(format!("{START}{rest}")).unwrap_err();
        assert!(causes.iter().chain(&["node.yaml"]).all(|it| error.contains(it)), "{error}");
    }
    assert!(load("").unwrap_err().contains("must start with `format: gpugate-config`"));
    assert!(load(START.replace('1', "3")).unwrap_err().contains("upgrade gpugate"));
}
