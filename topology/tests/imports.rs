//! NCCL's and hwloc's XML: what they become, as people save them, and damaged.

#![allow(clippy::unwrap_used)]

mod common;

use std::path::{Path, PathBuf};

use common::{all, file_with, nic, refused, snapshot, view};
use integration::{machine_files, odd_dumps, own_machine_files};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use topology::survey::Survey;
use topology::{PRESETS, Tree, load};

const NCCL: &str = include_str!("samples/nccl.xml");
const HWLOC: &str = include_str!("samples/hwloc.xml");

fn matrix(text: &str) -> Vec<String> {
    let survey = Survey::of(&snapshot(file_with(text), &all()), false);
    let rows = survey.gpus.iter().map(|gpu| {
        let paths = gpu.to_gpus.iter().chain(&gpu.to_nics).map(|path| format!(" {path}"));
        gpu.name.clone() + &paths.collect::<String>()
    });
    rows.collect()
}

#[test]
fn nccls_xml_becomes_a_sysfs() {
    let view = view(file_with(NCCL), &all());
    view.assert_sound();
    let gpu = "devices/pci0000:19/0000:19:01.0/0000:1a:00.0/0000:1b:00.0/0000:1c:00.0/0000:1d:00.0/0000:1e:00.0";
    let expected = [
        (format!("{gpu}/numa_node"), "2"),
        (format!("{gpu}/local_cpulist"), "0-3"),
        ("devices/pci0000:19/0000:19:01.0/max_link_width".into(), "8"),
        ("class/infiniband/mlx5_1/ports/1/rate".into(), "200 Gb/sec (4X HDR)"),
        ("class/infiniband/mlx5_1/sys_image_guid".into(), "0200:000a:0b0c:0d1e"),
        ("class/infiniband/mlx5_2/device/device".into(), "0x101b"),
        ("class/net/eth0/speed".into(), "25000"),
        ("devices/system/node/online".into(), "2,5"),
        ("devices/system/cpu/modalias".into(), "cpu:type:x86,ven0002fam0019mod0011:feature:"),
    ];
    for (file, value) in expected {
        assert_eq!(view.text(&file), format!("{value}\n"), "{file}");
    }
    assert!(view.realpath("class/infiniband/mlx5_1/device").unwrap().ends_with("0000:1f:00.1"));
    // The first two switches are one Broadcom chip, which is linked to the third.
    assert_eq!(
        matrix(NCCL),
        [
            "GPU1 X NV18 SYS PIX PIX SYS",
            "GPU0 NV18 X SYS PXB PXB SYS",
            "GPU2 SYS SYS X SYS SYS PHB"
        ]
    );
    // One bus lies below two switches, and either may be left out.
    common::view(file_with(NCCL), &nic("mlx5_2")).assert_sound();
}

#[test]
fn hwlocs_xml_becomes_a_sysfs() {
    let view = view(file_with(HWLOC), &all());
    view.assert_sound();
    let expected = [
        ("bus/pci/devices/0000:1b:00.0/max_link_speed", "16.0 GT/s PCIe"),
        ("bus/pci/devices/0000:1a:00.0/max_link_speed", "16.0 GT/s PCIe"),
        ("bus/pci/devices/0001:00:01.0/local_cpulist", "64-67"),
        ("class/infiniband/rocep1s0/node_guid", "0200:00ab:cdef:0001"),
        ("class/infiniband/rocep1s0/ports/1/link_layer", "Ethernet"),
        ("class/infiniband/rocep1s0/ports/1/rate", "100 Gb/sec (4X EDR)"),
        ("class/infiniband/rocep1s0/ports/1/gid_attrs/ndevs/1", "ens1"),
        ("class/infiniband/rocep1s0/ports/2/state", "1: DOWN"),
        ("devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2"),
        ("devices/system/cpu/cpu64/topology/physical_package_id", "1"),
        ("devices/system/node/node1/distance", "40 10"),
        ("devices/virtual/dmi/id/product_name", "Sample & Co"),
    ];
    for (file, value) in expected {
        assert_eq!(view.text(file), format!("{value}\n"), "{file}");
    }
    assert_eq!(matrix(HWLOC), ["GPU0 X NV12 SYS", "GPU1 NV12 X PHB"]);
    let by_uuid =
        snapshot(file_with(HWLOC), &common::gpu("GPU-11111111-2222-3333-4444-555555555555"));
    assert_eq!(by_uuid.gpus()[0].model.as_deref(), Some("NVIDIA A100 80GB PCIe"));

    let version_3 = HWLOC
        .replace("version=\"2.0\"", "version=\"3.0\"")
        .replace("osdev_type=\"2\"", "osdev_type=\"16\"")
        .replace("osdev_type=\"3\"", "osdev_type=\"48\"")
        .replace("osdev_type=\"1\"", "osdev_type=\"12\"");
    assert!(snapshot(file_with(version_3), &all()) == snapshot(file_with(HWLOC), &all()));
}

#[test]
fn what_is_filled_in_is_said() {
    let assumed = |text: &str| snapshot(file_with(text), &all()).assumed().join("\n");
    let bare = "<system><cpu numaid='0'><pci busid='0000:00:01.0'/><pci busid='0000:00:02.0'/><pci busid='0000:00:03.0'/></cpu></system>";
    for phrase in [
        "2 are GPUs and 1 are NICs",
        "has 8 CPUs",
        "GPUs without a device id",
        "PCIe links",
        "Gb/s",
        "nvidia_peermem",
    ] {
        assert!(assumed(bare).contains(phrase), "{phrase}: {}", assumed(bare));
    }
    assert!(assumed(HWLOC).contains("was idle") && !assumed(HWLOC).contains("NVLink"));
    for preset in PRESETS {
        assert_eq!(snapshot(preset.name, &all()).assumed(), [""; 0], "{}", preset.name);
        view(preset.name, &all()).assert_sound();
    }
}

/// Every hex digit and `0x` in the values of these attributes.
fn upper_case_hex(text: &str) -> String {
    let attributes = [
        "busid",
        "class",
        "vendor",
        "device",
        "affinity",
        "target",
        "guid",
        "cpuset",
        "pci_type",
        "host_hash",
    ];
    let parts: Vec<&str> = text.split('"').collect();
    let upper = |(index, part): (usize, &&str)| {
        let is_hex = index > 0
            && attributes.iter().any(|name| parts[index - 1].ends_with(&format!("{name}=")));
        if is_hex && !part.contains(['G', 'A']) { part.to_uppercase() } else { (*part).to_owned() }
    };
    parts.iter().enumerate().map(upper).collect::<Vec<_>>().join("\"")
}

fn assert_variants_agree(clean: &str) {
    let speeds = |unit: &str| {
        ["5", "8", "16", "32"].iter().fold(clean.to_owned(), |text, speed| {
            let spellings = [".0 GT/s PCIe", " GT/s PCIe/s", " GT/s"];
            spellings.iter().fold(text, |text, old| {
                text.replace(&format!("\"{speed}{old}\""), &format!("\"{speed}{unit}\""))
            })
        })
    };
    let variants = [
        format!("\u{feff}{clean}").into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace('\n', "\r\n").into_bytes(),
        format!(
            "\n<!-- a note -- with <!ENTITY dashes> -->\n{}",
            clean.replace("\">\n", "\"> <!-- <pci> -->\n")
        )
        .into_bytes(),
        [b"<!-- caf\xe9 -->", clean.as_bytes()].concat(),
        upper_case_hex(clean).into_bytes(),
        speeds(" GT/s").into_bytes(),
        speeds(".0 GT/s PCIe").into_bytes(),
        speeds(" GT/s PCIe/s").into_bytes(),
    ];
    let expected = snapshot(file_with(clean), &all());
    for (index, variant) in variants.into_iter().enumerate() {
        assert!(
            snapshot(file_with(variant), &all()) == expected,
            "variant {index} of {:.400}",
            clean
        );
    }
}

#[test]
fn xml_as_people_save_it_gives_the_same_machine() {
    assert_ne!(upper_case_hex(NCCL), NCCL);
    assert_variants_agree(NCCL);
    assert_variants_agree(HWLOC);
    for file in own_machine_files("").iter().filter(|file| !file.ends_with("graph.xml")) {
        assert_variants_agree(&std::fs::read_to_string(file).unwrap());
    }
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn real_xml_as_people_save_it_gives_the_same_machine() {
    for file in [machine_files("nccl-xml/"), machine_files("hwloc-xml/")].concat() {
        if !file.ends_with("azure-ncv4-graph.xml") {
            assert_variants_agree(&std::fs::read_to_string(file).unwrap());
        }
    }
}

/// A machine's GPUs and NICs.
type Counts = (usize, usize);

fn assert_served(name: &str, source: &Path, counts: Counts) {
    let machine = snapshot(source, &all());
    let survey = Survey::of(&machine, false);
    assert_eq!((survey.gpus.len(), survey.nics.len()), counts, "{name}");
    assert!(snapshot(file_with(machine.to_yaml().unwrap()), &all()) == machine, "{name}");
    view(source, &all()).assert_sound();
}

/// `expected` has the start of each file's name, with its counts or the cause of its refusal.
fn assert_served_or_refused(files: Vec<PathBuf>, expected: &[(&str, Result<Counts, &str>)]) {
    for file in files {
        let name = file.file_name().unwrap().to_str().unwrap();
        let row = expected.iter().find(|row| name.starts_with(row.0));
        match row.unwrap_or_else(|| panic!("{name} is new")).1 {
            Err(cause) => refused(&file, &all(), &[name, cause]),
            Ok(counts) => assert_served(name, &file, counts),
        }
    }
}

/// The counts are those that the files' authors give.
#[test]
#[ignore = "it needs ../shared/machines"]
fn every_real_machine_is_served_or_refused_with_its_cause() {
    let expected = [
        ("aws-p4d.24xl", Ok((8, 4))),
        ("aws-p5.48xl.xml", Ok((8, 32))),
        ("aws-p6", Ok((8, 10))),
        ("hwloc-nvidiaDGX2", Ok((16, 0))),
        ("llnl-coral-ea", Ok((4, 2))),
        ("llnl-coral-lassen", Ok((4, 4))),
        ("prrte-azure", Ok((0, 2))),
        ("prrte-turin", Ok((4, 6))),
        ("aws-g5", Ok((8, 1))),
        ("aws-p4d-24xl", Ok((8, 4))),
        ("aws-p5.48xl-topo", Ok((0, 32))),
        ("azure-ncv4-graph", Err("it is an NCCL graph")),
        ("azure-ncv4-topo", Ok((4, 0))),
        ("azure-ndv", Ok((8, 8))),
        ("dump-panlichen", Ok((8, 1))),
        ("modal", Ok((8, 13))),
        ("oci-H100", Ok((8, 16))),
        ("oci-topo", Ok((8, 8))),
        ("rccl", Ok((8, 8))),
        ("ghw", Ok((1, 0))),
        ("gpud", Err("class/infiniband alone does not say where")),
        ("hwloc-2pa", Ok((1, 0))),
        ("hwloc-32em64t", Ok((0, 1))),
        ("hwloc-fakepci", Err("0000:43:00.0 appears twice")),
        ("hwloc-nvidiagpunuma", Ok((0, 0))),
    ];
    assert_served_or_refused(machine_files(""), &expected);
}

#[test]
fn every_machine_of_our_own_is_served_or_refused_with_its_cause() {
    let expected = [
        ("v1-power", Ok((2, 2))),
        ("v2-root-buses", Ok((2, 2))),
        ("v3-nvswitch", Ok((2, 1))),
        ("amd", Ok((2, 1))),
        ("bus-ids-only", Ok((4, 1))),
        ("graph", Err("it is an NCCL graph")),
        ("links-unknown", Ok((4, 0))),
        ("made-up-switches", Ok((3, 2))),
        ("nics-on-a-host-bridge", Ok((2, 3))),
        ("no-gpus", Ok((0, 2))),
        ("nvswitches", Ok((2, 4))),
    ];
    assert_served_or_refused(own_machine_files(""), &expected);
    for ((name, dump), counts) in odd_dumps::machines().iter().zip([(1, 0), (0, 0), (0, 0), (0, 1)])
    {
        assert_served(name, dump.root(), counts);
    }
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn real_nvlink_matrices_are_read() {
    for (name, term) in [
        ("hwloc-xml/hwloc-nvidiaDGX2", "NV6"),
        ("hwloc-xml/prrte-turin", "NV6"),
        ("nccl-xml/oci-H100", "NV18"),
        ("nccl-xml/modal", "NV18"),
    ] {
        assert_all_gpus_are_linked_by(&machine_files(name)[0], term);
    }
}

#[test]
fn nvlinks_through_nvswitches_are_read() {
    for (name, term) in [
        ("hwloc-xml/v3-nvswitch", "NV6"),
        ("nccl-xml/nvswitches", "NV18"),
        ("nccl-xml/nics-on-a-host-bridge", "NV18"),
    ] {
        assert_all_gpus_are_linked_by(&own_machine_files(name)[0], term);
    }
}

fn assert_all_gpus_are_linked_by(file: &Path, term: &str) {
    let survey = Survey::of(&snapshot(file, &all()), false);
    let mut paths = survey.gpus.iter().flat_map(|gpu| &gpu.to_gpus).map(|path| path.to_string());
    assert!(paths.all(|path| path == term || path == "X"), "{}", file.display());
}

#[test]
fn wrong_xml_is_refused_with_its_line() {
    let wrong = [
        (NCCL, "0000:1e:00.0\" class", "0000:1e:00\" class", ["line 6", "not a bus id"]),
        (NCCL, "busid=\"0000:2c:00.0", "busid=\"0000:1e:00.0", ["line 19", "here and on line 6"]),
        (NCCL, "\"0000000f\"", "\"all\"", ["line 2", "not a mask"]),
        (NCCL, "\"16.0 GT/s PCIe\"", "\"fast\"", ["line 12", "not a PCIe speed"]),
        (NCCL, "0x020700", "nic", ["line 12", "not a hex number"]),
        (NCCL, "\"eth0\"", "\"../etc\"", ["line 26", "cannot be the name"]),
        (NCCL, "</gpu>", "</cpu>", ["line 9", "not well-formed"]),
        (NCCL, "</system>", "", ["line 39", "cut short"]),
        (HWLOC, "version=\"2.0\"", "version=\"4.0\"", ["line 3", "upgrade gpugate"]),
        (HWLOC, "0604 [10de:22b2]", "bridge", ["line 12", "not a class and ids"]),
        (HWLOC, "10 40 40 10", "10 40", ["line 40", "for each pair"]),
    ];
    for (clean, old, new, phrases) in wrong {
        refused(file_with(clean.replacen(old, new, 1)), &all(), &phrases);
    }
    for clean in [NCCL, HWLOC] {
        for length in (1..clean.trim_end().len()).step_by(37) {
            refused(file_with(&clean[..length]), &all(), &[]);
        }
    }
}

#[test]
fn bombs_and_xml_past_the_limits_are_refused() {
    let entities =
        (1..10).map(|n| format!("<!ENTITY e{n} \"{}\">", format!("&e{};", n - 1).repeat(10)));
    let in_cpu = |inner: String| format!("<system><cpu numaid='0'>{inner}</cpu></system>");
    let many = |count: u32, each: &dyn Fn(u32) -> String| (0..count).map(each).collect::<String>();
    let refusals = [
        (
            format!(
                "<!DOCTYPE system [<!ENTITY e0 \"x\">{}]><system name=\"&e9;\"/>",
                entities.collect::<String>()
            ),
            "declares entities",
        ),
        (
            "<!DOCTYPE system [<!ENTITY e SYSTEM \"other.xml\">]><system>&e;</system>".into(),
            "declares entities",
        ),
        ("<system>".repeat(100_000), "nested 48 deep"),
        (format!("<system{}/>", many(100_000, &|n| format!(" a{n}=''"))), "64 attributes"),
        (in_cpu("<a/>".repeat(1_000_000)), "1000000 elements"),
        (in_cpu(" ".repeat(64 << 20)), "limit of 64 MiB"),
        (
            in_cpu(many(17, &|n| format!("<pci busid='{n:x}:00.0'>")) + &"</pci>".repeat(17)),
            "limit of 16",
        ),
        (in_cpu(many(16_385, &|n| format!("<pci busid='{n:x}:00:00.0'/>"))), "16384 functions"),
        (in_cpu(format!("<nic>{}</nic>", "<net name='a'/>".repeat(2049))), "2048 NICs"),
        (format!("<system>{}</system>", "<cpu/>".repeat(1025)), "1024 NUMA nodes"),
        (format!("<system><cpu affinity='1{}'/></system>", ",0".repeat(256)), "8192 CPUs"),
    ];
    for (text, cause) in refusals {
        refused(file_with(text), &all(), &[cause]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_value_in_any_attribute_is_served_or_refused(
        is_nccl: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), 0..24_usize), 1..4),
    ) {
        let odd = ["", "-1", "0", "65535", "4294967295", "2147483647", "0xffffff", "ffff:ff:1f.7", "10000:00:00.0", "inf", "NaN", "a+b", "devices"];
        let parts: Vec<&str> = if is_nccl { NCCL } else { HWLOC }.split('"').collect();
        let mut edited = parts.clone();
        for (place, other, pick) in edits {
            let value = |index: prop::sample::Index| 2 * index.index(parts.len() / 2) + 1;
            edited[value(place)] = odd.get(pick).copied().unwrap_or(parts[value(other)]);
        }
        let file = file_with(edited.join("\""));
        match load(file.path(), &all()) {
            Err(error) => prop_assert!(error.to_string().contains("line "), "{}", error),
            Ok(machine) => {
                machine.check(&Survey::of(&machine.snapshot, true));
                let text = machine.snapshot.to_yaml().unwrap();
                prop_assert!(snapshot(file_with(text), &all()) == machine.snapshot);
                common::View(Tree::render(machine.snapshot)).assert_sound();
            }
        }
    }
}
