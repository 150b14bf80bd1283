//! `show`, `check`, `diff`, `presets` and `capture`, as a user runs them.

#![allow(clippy::unwrap_used)]

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use common::{above, column, json, places, script};
use integration::{machine_files, odd_dumps, own_machine_files};
use launch::seccomp::{self, Action, Rule};
use nix::errno::Errno;
use tempfile::TempDir;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../topology/tests/samples");

/// Each GPU, NIC and ibdev in hwloc's XML, with the bridges above it and its NUMA nodes.
fn hwloc_places(xml: &str) -> BTreeMap<String, String> {
    places(xml, |node| {
        let is_device = ["0200", "0207", "0302"]
            .iter()
            .any(|class| node.attribute("pci_type").is_some_and(|kind| kind.starts_with(class)));
        let name = match node.attribute("osdev_type") {
            // An ibdev, in versions 2 and 3.
            Some("3" | "48") => node.attribute("name"),
            _ => node.attribute("pci_busid").filter(|_| is_device),
        };
        let place =
            || format!("{} < {}", above(node, "pci_busid").join(" < "), above(node, "nodeset")[0]);
        name.map(|name| (name.to_owned(), place())).into_iter().collect()
    })
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn lstopo_finds_each_device_where_a_real_file_has_it() {
    assert_lstopo_agrees(machine_files("hwloc-xml/"));
}

#[test]
fn lstopo_finds_each_device_where_a_file_of_our_own_has_it() {
    assert_lstopo_agrees(own_machine_files("hwloc-xml/"));
}

fn assert_lstopo_agrees(files: Vec<PathBuf>) {
    for file in files {
        let expected = hwloc_places(&fs::read_to_string(&file).unwrap());
        let served = script(&format!(
            "sysfsd run {} -- lstopo-no-graphics --whole-io --of xml",
            file.display()
        ))
        .ok();
        assert!(expected.len() >= 4);
        assert_eq!(hwloc_places(&served), expected, "{}", file.display());
    }
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn real_readers_work_on_every_real_machine() {
    assert_readers_work(machine_files(""));
}

#[test]
fn real_readers_work_on_every_machine_of_our_own() {
    assert_readers_work(own_machine_files(""));
    for (_, dump) in odd_dumps::machines() {
        assert_readers_work(vec![dump.root().to_owned()]);
    }
}

/// Debian 12's libibverbs does not know the later EFA devices.
fn assert_readers_work(files: Vec<PathBuf>) {
    for file in files {
        let shown = script(&format!("sysfsd show --json {}", file.display()));
        let Ok(survey) = serde_json::from_str::<serde_json::Value>(&shown.stdout) else { continue };
        let served = script(&format!(
            "sysfsd run {} -- sh -ec 'lspci -t; lspci -D; ! ls /sys/class/infiniband_verbs | grep -q ^uverbs || ibv_devices; ls /sys/class/* | grep ^rdmap || true; hwloc-calc -N pu all'",
            file.display()
        ))
        .ok();
        for name in [column(&survey["gpus"], "bus_id"), column(&survey["nics"], "name")].concat() {
            assert!(served.contains(name), "{}: {name} is not in {served}", file.display());
        }
    }
}

#[test]
fn show_draws_the_tree_and_the_matrix() {
    let text = script("sysfsd show hgx-a100 --gpu 1 --gpu 4 --uverbs mlx5_0 --uverbs mlx5_2 --port-down mlx5_2 --narrow GPU4=x8").ok();
    let squeezed: Vec<String> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "hgx-a100: AMD EPYC 7742, 2 NUMA nodes, 2 GPUs, 2 RDMA NICs",
        "NUMA node 1: CPUs 64-127,192-255, 1024 GiB",
        "│ └─ 0000:15:00.0 mlx5_0 ibp21s0 Mellanox ConnectX-6 Gen4 x16 InfiniBand 200 Gb/s",
        "│ └─ 0000:21:00.0 GPU4 NVIDIA A100-SXM4-80GB Gen4 x8",
        "GPU1 X NV12 0 0-63,128-191",
        "mlx5_0 PIX SYS 0",
        "mlx5_2 NODE SYS 0 (down)",
    ] {
        assert!(squeezed.iter().any(|shown| shown == line), "{line:?} is not in\n{text}");
    }
    assert!(
        script(&format!("sysfsd show {SAMPLES}/hwloc.xml"))
            .ok()
            .contains("Assumed, as the source does not say:\n  - a GPU")
    );
    script("set -o pipefail; sysfsd show efa-h100 --svg | head -c 1").ok();
}

#[test]
fn names_from_a_file_stay_text_in_every_form() {
    let dir = TempDir::new().unwrap();
    let name = "<b>&\"\u{1b}[2J\nforged";
    let xml = fs::read_to_string(format!("{SAMPLES}/snapshot-v2.yaml"))
        .unwrap()
        .replace("AMD EPYC 7R13", &serde_json::to_string(name).unwrap());
    fs::write(dir.path().join("a&b.yaml"), xml).unwrap();
    let run = |command: &str| script(&format!("cd {}; {command}", dir.path().display())).ok();

    let text = run("sysfsd show 'a&b.yaml'; sysfsd diff hgx-h100 'a&b.yaml' || true");
    assert!(text.matches("\\nforged").count() == 2 && !text.contains('\u{1b}'), "{text}");
    let survey: serde_json::Value =
        serde_json::from_str(&run("sysfsd show 'a&b.yaml' -o out.json; cat out.json")).unwrap();
    assert_eq!(survey["cpu"]["name"], name);
    let svg = run("sysfsd show 'a&b.yaml' -o out.SVG; cat out.SVG");
    let words = places(&svg, |node| {
        node.text().map(|text| (text.to_owned(), String::new())).into_iter().collect()
    });
    for word in ["a&b.yaml", "GPU1", "NV6", "rdmap0s3", "Gen5 x16"] {
        assert!(words.contains_key(word), "{word}");
    }
    assert!(words.keys().any(|word| word.starts_with("<b>&\"")));
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn the_guides_picture_is_what_show_draws() {
    for file in machine_files("hwloc-xml/prrte-turin") {
        let drawn = script(&format!("sysfsd show --svg /dev/stdin < {}", file.display())).ok();
        assert!(drawn.replace(">stdin<", ">node.xml<") == include_str!("../../docs/node.svg"));
    }
}

#[test]
fn a_picture_marks_each_finding_on_its_device() {
    let svg = script("sysfsd show hgx-h100 --narrow GPU3=x8 --port-down mlx5_5 --svg").ok();
    let findings = json("sysfsd check hgx-h100 --narrow GPU3=x8 --port-down mlx5_5 --json");
    let marked = places(&svg, |card| {
        let has_mark = card.children().any(|child| child.has_tag_name("circle"));
        let name = card.children().find(|child| child.attribute("class") == Some("name"));
        let name = name.filter(|_| has_mark && card.has_tag_name("g"));
        Vec::from_iter(name.map(|name| (name.text().unwrap().to_owned(), String::new())))
    });
    assert!(marked.contains_key("GPU3") && marked.contains_key("mlx5_5"), "{marked:?}");
    assert!(!marked.contains_key("GPU0") && !marked.contains_key("mlx5_0"), "{marked:?}");
    for code in column(&findings["findings"], "code") {
        assert!(svg.contains(&format!("[{code}]")), "{code}");
    }
}

#[test]
fn a_picture_in_another_format_is_refused_and_no_file_is_written() {
    let dir = TempDir::new().unwrap();
    script(&format!("sysfsd show hgx-h100 -o {}/x.PNG", dir.path().display()))
        .ends(1, &["x.PNG: the only picture that sysfsd draws is SVG"]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

/// After a deliberate change, draw it again with the same command, and look at it.
#[test]
fn a_small_machines_picture_is_what_show_draws() {
    let drawn =
        script("sysfsd show --svg /dev/stdin < ../tests/machines/hwloc-xml/v3-nvswitch.xml");
    assert_eq!(drawn.ok(), include_str!("v3-nvswitch.svg"));
}

#[test]
fn check_and_diff_answer_with_their_status() {
    assert_eq!(
        script("sysfsd check hgx-h100 --strict").ok(),
        "Checked 8 GPUs and 8 NICs: 0 errors, 0 warnings.\n"
    );
    let warned = script("sysfsd check hgx-h100 --port-down mlx5_3").ok();
    assert!(
        warned.contains("warning [port-down]")
            && warned.contains("where: mlx5_3:1")
            && warned.contains("cure:")
    );
    script("sysfsd check hgx-h100 --port-down mlx5_3 --strict").ends(1, &[]);
    let failed = script("sysfsd check pcie-l40s --port-down mlx5_0 --port-down mlx5_1 --json")
        .ends(1, &[])
        .stdout;
    assert!(failed.contains("\"severity\": \"error\",\n      \"code\": \"no-rdma\""), "{failed}");
    script("sysfsd check nowhere").ends(2, &["nowhere: is no file"]);

    assert_eq!(script("sysfsd presets gb200 | sysfsd diff gb200 /dev/stdin").ok(), "");
    let changed = script("sysfsd capture gb200 --narrow mlx5_1=x8 --without GPU3 -o - | sysfsd diff gb200 /dev/stdin").ends(1, &[]);
    assert_eq!(
        changed.stdout,
        "~ 0000:13:00.0 mlx5_1  link: Gen5 x16 -> Gen5 x8\n- 0000:1f:00.0 GPU3    NVIDIA GB200\n"
    );
    script("sysfsd diff gb200 nowhere").ends(2, &["nowhere"]);
    script("sysfsd presets nowhere").ends(1, &["no preset \"nowhere\""]);
}

#[test]
fn what_ifs_reach_the_command() {
    let seen = script(
        "sysfsd run pcie-l40s --port-down mlx5_1 --narrow GPU0=gen3 --without mlx5_0 -- sh -ec \
         'cd /sys; ls class/infiniband; cat class/infiniband/*/ports/1/state class/net/*/operstate bus/pci/devices/0000:13:00.0/max_link_speed'",
    );
    assert_eq!(seen.ok(), "mlx5_1\n1: DOWN\ndown\n8.0 GT/s PCIe\n");
    script(&format!("sysfsd run {SAMPLES}/nccl.xml -- true"))
        .ends(0, &["assumed: GPUs without a device id are NVIDIA A100"]);
}

/// The codes that `check` finds on `/sys`, in a container that a script has set up further.
fn check_in_container(setup: &str) -> Vec<String> {
    let inner = format!("mount -t tmpfs -o size=1g shm /dev/shm; {setup}; sysfsd check --json");
    let ran =
        script(&format!("sysfsd run hgx-h100 -- unshare --map-root-user --mount sh -ec '{inner}'"));
    let report: serde_json::Value =
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    column(&report["findings"], "code").into_iter().map(str::to_owned).collect()
}

#[test]
fn check_sees_what_a_container_was_given() {
    let small = "ulimit -l 64";
    assert_eq!(check_in_container(small), ["memlock"]);
    assert_eq!(
        check_in_container(&format!("{small}; mount -t tmpfs -o size=64m shm /dev/shm")),
        ["memlock", "small-shm"]
    );
    assert_eq!(
        check_in_container("mount -t tmpfs none /dev/infiniband"),
        ["no-rdma", "no-device-node"]
    );
    let wrong_socket = format!(
        "{small}; mount -t tmpfs none /dev; mkdir /dev/infiniband; touch /dev/nvidia0 /dev/infiniband/uverbs7"
    );
    assert_eq!(
        check_in_container(&wrong_socket),
        ["memlock", "nic-on-other-socket", "no-device-node"]
    );
    assert_eq!(
        check_in_container(&format!("{small}; mount -t tmpfs none /sys/class/pci_bus")),
        ["memlock", "no-pci-bus"]
    );
    assert_eq!(
        check_in_container(&format!("{small}; export NCCL_TOPO_FILE={SAMPLES}/hwloc.xml")),
        ["memlock", "topo-file"]
    );
}

#[test]
fn check_reads_the_kernels_sys_even_without_openat2() {
    let report = || script("sysfsd check; sysfsd show --all-pci || true").stdout;
    let expected = report();
    assert!(expected.contains("Checked "), "{expected}");
    // The filter binds this thread alone, and what it starts.
    let sandboxed = move || {
        nix::sys::prctl::set_no_new_privs().unwrap();
        seccomp::install(
            &[Rule::new(nix::libc::SYS_openat2, Action::Refuse(Errno::ENOSYS))],
            Action::Allow,
        )
        .unwrap();
        report()
    };
    assert_eq!(std::thread::spawn(sandboxed).join().unwrap(), expected);
}

#[test]
fn capture_records_what_nvml_knows() {
    let dir = TempDir::new().unwrap();
    let (dir, source) =
        (dir.path().display(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml.c"));
    script(&format!("cc -Wall -Wextra -Werror -shared -fPIC {source} -o {dir}/libnvidia-ml.so.1"))
        .ok();
    let capture = |settings: &str, warning| {
        script(&format!(
            "{settings} LD_LIBRARY_PATH={dir} sysfsd run gb200 -- sysfsd capture -o {dir}/node.yaml"
        ))
        .ends(0, &[warning]);
        json(&format!("sysfsd show --json {dir}/node.yaml"))
    };

    let survey = capture("", "NVML cannot open GPU 2");
    let gpu = &survey["gpus"][1];
    assert_eq!(
        [&gpu["name"], &gpu["uuid"], &gpu["model"], &gpu["compute_capability"]],
        ["GPU6", "GPU-from-nvml-1", "Model at 0000:17:00.0", "10.3"]
    );
    assert_eq!(
        gpu["nvlinks"],
        serde_json::json!([{"count": 2}, {"gpu": "0000:15:00.0", "count": 4}])
    );
    assert_eq!(gpu["c2c"], serde_json::json!({"count": 3, "megabytes": 1234}));
    assert_eq!(survey["cpu"]["arch"], "arm64");

    let survey = capture("NO_DRIVER=1", "NVML failed");
    assert_eq!(
        (&survey["gpus"][1]["to_gpus"][0], &survey["assumed"][0]),
        (&"NV18".into(), &"each GB200 has all its NVLinks up, to NVSwitches".into())
    );
}

#[test]
fn show_streams_a_matrix_that_is_larger_than_its_memory() {
    const LIMIT_KIB: usize = 28_000;
    let device = |n| {
        format!(
            "  devices/pci0000:00/{n:04x}:00:00.0: {{class: '0x030200'}}\n  \
               devices/virtual/infiniband/n{n}: {{subsystem: {{link: class/infiniband}}}}\n"
        )
    };
    let devices: String = (0..1024).map(device).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("format: gpugate-snapshot\nversion: 2\nsys:\n{devices}end: true\n"))
        .unwrap();
    for format in ["", "--json"] {
        let show = format!("sysfsd show {} {format}", file.path().display());
        let bytes = script(&format!("set -o pipefail; ulimit -d {LIMIT_KIB}; {show} | wc -c")).ok();
        assert!(bytes.trim().parse::<usize>().unwrap() > LIMIT_KIB << 10, "{format}: {bytes}");
    }
}
