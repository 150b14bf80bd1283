//! `check`, what-ifs and `diff`, with no mount.

#![allow(clippy::unwrap_used)]

mod common;

use std::fs;
use std::path::Path;

use common::{all, file_with, snapshot, view};
use integration::{Dump, sh};
use topology::survey::Survey;
use topology::{Content, Finding, Machine, PRESETS, Selection, Severity, diff, load};

const SMALL: &str = "format: gpugate-description\nversion: 2\nnvlink: nvswitch\nsockets:\n\
                     - &socket {cores: 1, pci: [{kind: switch, pci: [{kind: gpu}, {kind: nic}]}]}\n- *socket\n";
const GPU: &str = "bus/pci/devices/0000:13:00.0";
const NIC: &str = "bus/pci/devices/0000:14:00.0";
const SWITCH: &str = "bus/pci/devices/0000:11:00.0";

fn machine(source: impl AsRef<Path>, selection: &Selection) -> Machine {
    load(source.as_ref(), selection).unwrap()
}

fn findings(machine: &Machine) -> Vec<Finding> {
    machine.check(&Survey::of(&machine.snapshot, false))
}

fn codes(machine: &Machine) -> Vec<&'static str> {
    findings(machine).iter().map(|finding| finding.code).collect()
}

/// A copy of the small machine's `/sys`, after a script has run in it.
fn damaged(script: &str) -> Dump {
    let (dump, tree) = (Dump::default(), view(file_with(SMALL), &all()).0);
    for inode in tree.inodes() {
        let path = tree.path(inode);
        match &inode.content {
            Content::Dir(_) => fs::create_dir_all(dump.at(&path)).unwrap(),
            Content::File(file) => _ = dump.file(&path, file.value.clone().unwrap_or_default()),
            Content::Link(text) => _ = dump.raw_link(&path, text),
        }
    }
    sh(&format!("cd {}/sys; {script}", dump.root().display())).ok();
    dump
}

#[test]
fn hiding_peermem_leaves_no_sign_of_it_and_warns_if_there_is_no_dma_buf() {
    for (taint, is_off) in [("OE", false), ("POE", true)] {
        let dump = damaged(&format!(
            "mkdir -p kernel/mm/memory_peers/nv_mem{{,_nc}} module/nvidia
             echo 1.3 | tee kernel/mm/memory_peers/nv_mem{{,_nc}}/version
             echo {taint} >module/nvidia/taint"
        ));
        let mut machine = machine(dump.root().join("sys"), &all());
        let signs = ["nvidia_peermem", "memory_peers", "nv_mem_nc"];
        let shown = |machine: &Machine| {
            let tree = topology::Tree::render(machine.snapshot.clone());
            signs.map(|sign| tree.inodes().any(|inode| tree.path(inode).contains(sign)))
        };
        assert_eq!(shown(&machine), [true; 3]);
        machine.warnings.clear();
        machine.hide_peermem();
        assert_eq!(shown(&machine), [false; 3]);
        assert_eq!(machine.warnings.concat().contains("GPUDirect RDMA is off"), is_off);
        assert_eq!(Survey::of(&machine.snapshot, false).gpudirect.dma_buf, Some(!is_off));
    }
}

/// Asserts that the damage brings this finding, about this subject, and no other.
#[track_caller]
fn assert_caught(script: &str, severity: Severity, code: &str, subject: &str) {
    let found = findings(&machine(damaged(script).root(), &all()));
    let is_it = |finding: &Finding| {
        (finding.severity, finding.code) == (severity, code)
            && finding.subjects.concat().contains(subject)
    };
    assert!(matches!(&found[..], [finding] if is_it(finding)), "`{script}` gave {found:#?}");
}

#[test]
fn sound_machines_have_no_warning() {
    assert_eq!(codes(&machine(damaged("true").root(), &all())), [""; 0]);
    for preset in PRESETS {
        let expected: &[&str] = match preset.name {
            "efa-h100" => &["efa-plugin"],
            "hyperv-a100" => &["nic-behind-cpu"],
            _ => &[],
        };
        assert_eq!(codes(&machine(preset.name, &all())), expected, "{}", preset.name);
    }
}

#[test]
fn each_file_that_nccl_needs_is_missed() {
    use Severity::{Error, Note, Warning};
    let rows = [
        (format!("rm {NIC}/subsystem"), Error, "no-subsystem", "14:00.0/subsystem"),
        ("rm class/infiniband/mlx5_1/device".into(), Error, "no-device-link", "mlx5_1/device"),
        ("rm class/infiniband/mlx5_1".into(), Error, "no-device-link", "mlx5_1/device"),
        (format!("rm {SWITCH}/class"), Error, "no-class", "11:00.0/class"),
        (format!("rm {NIC}/class"), Error, "no-class", "14:00.0/class"),
        (format!("rm {GPU}/class"), Error, "no-class", "13:00.0/class"),
        ("rm class/pci_bus/0000:13".into(), Warning, "no-pci-bus", "0000:13/../../0000:13:00.0"),
        ("rm -r class/pci_bus".into(), Warning, "no-pci-bus", "0000:11/../../0000:11:00.0"),
        (format!("rm {GPU}/max_link_speed"), Warning, "no-link-speed", "13:00.0/max_link_speed"),
        (format!("rm {NIC}/../max_link_width"), Warning, "no-link-speed", "12:01.0/max_link_width"),
        (
            "find . -name 'max_link_*' -delete".into(),
            Warning,
            "no-link-speed",
            "11:00.0/max_link_width",
        ),
        (
            format!("printf 16 > {GPU}/max_link_width"),
            Warning,
            "no-newline",
            "13:00.0/max_link_width",
        ),
        ("rm module/nvidia_peermem/version".into(), Warning, "no-gpudirect", "nvidia_peermem"),
        ("rm -r module".into(), Warning, "no-gpudirect", "nvidia_peermem"),
        ("rm -r kernel/pci_switch_link".into(), Note, "no-switch-links", "0000:11:00.0"),
    ];
    for (script, severity, code, subject) in rows {
        assert_caught(&script, severity, code, subject);
    }

    let among = |script: &str| codes(&machine(damaged(script).root(), &all()));
    assert_eq!(among("find . -name numa_node -delete"), ["no-numa-node", "numa-unknown"]);
    let second_function = format!(
        "cd -P {NIC}/..; mv 0000:14:00.0 0000:14:00.1; ln -sfn ../../../0000:14:00.1 0000:14:00.1/infiniband/mlx5_0/device; \
         ln -sfn /sys/${{PWD#*/sys/}}/0000:14:00.1/infiniband/mlx5_0 $OLDPWD/class/infiniband/mlx5_0"
    );
    assert_eq!(among(&second_function), ["no-function-zero", "nic-behind-cpu"]);
    // The open module exports dma-bufs; the proprietary one does not.
    let taint = |letters| {
        format!("rm -r module/*; mkdir module/nvidia; echo {letters} > module/nvidia/taint")
    };
    assert_eq!((among(&taint("OE")), among(&taint("POE"))), (vec![], vec!["no-gpudirect"]));
}

#[test]
fn a_snapshot_is_checked_as_it_would_be_served() {
    let text = snapshot(file_with(SMALL), &all()).to_yaml().unwrap();
    let cut = text.replace("max_link_width: \"16\\n\"", "max_link_width: \"16\"");
    assert_eq!(codes(&machine(file_with(cut), &all())), ["no-newline"]);

    // A dump's view is repaired, though the dump is not.
    let dump = damaged("rm -r class/pci_bus");
    let machine = machine(dump.root(), &all());
    assert_eq!(machine.check_as_served(&Survey::of(&machine.snapshot, false)), []);
}

#[test]
fn switches_that_should_be_joined_are_a_warning() {
    let apart = "format: gpugate-description\nversion: 2\nsockets:\n- pci: [{kind: switch, count: 2, paired: true, pci: [{kind: gpu}, {kind: nic}]}]";
    let one_of_each = all().gpus(["0"]).nics(["mlx5_1"]);
    let joined = machine(file_with(apart), &one_of_each);
    assert_eq!(codes(&joined), [""; 0]);
    let text = joined.snapshot.to_yaml().unwrap().replace("pci_switch_link", "other");
    let found = findings(&machine(file_with(text), &all()));
    assert_eq!((found[0].severity, found[0].code), (Severity::Warning, "no-switch-links"));
}

#[test]
fn faults_of_the_hardware_are_found() {
    let port = "class/infiniband/mlx5_0/ports/1";
    let iommu = format!(
        "mkdir -p kernel/iommu_groups/7; echo DMA-FQ > kernel/iommu_groups/7/type; ln -s /sys/kernel/iommu_groups/7 {GPU}/iommu_group"
    );
    let rows = [
        (
            format!("echo 8 > {GPU}/current_link_width"),
            "link-degraded",
            "GPU0 (Gen5 x8 of Gen5 x16)",
        ),
        (
            format!("echo '8.0 GT/s PCIe' > {NIC}/current_link_speed"),
            "link-degraded",
            "mlx5_0 (Gen3",
        ),
        (format!("echo 8 > {GPU}/../max_link_width"), "link-narrow", "GPU0"),
        (format!("echo '100 Gb/sec' > {port}/rate"), "slow-port", "mlx5_0:1 (100"),
        (format!("echo Ethernet > {port}/link_layer"), "mixed-link-layers", "mlx5_0:1"),
        (
            "for n in 0 1; do echo 8 > class/infiniband/mlx5_$n/device/max_link_width; done".into(),
            "port-outruns-link",
            "400 Gb/s on Gen5 x8",
        ),
        (format!("echo 0x2329 > {GPU}/device"), "mixed-gpus", "GPU0"),
        (format!("echo -1 > {GPU}/numa_node"), "numa-mixed", "0000:13:00.0"),
        (iommu, "iommu", "GPU0"),
    ];
    for (script, code, subject) in rows {
        assert_caught(&script, Severity::Warning, code, subject);
    }
    let among = |script: &str| codes(&machine(damaged(script).root(), &all()));
    assert_eq!(
        among(&format!("echo '2.5 GT/s PCIe' > {GPU}/current_link_speed")),
        [""; 0],
        "it is idle"
    );
    assert_eq!(
        among(&format!("echo '2: INIT' > {port}/state")),
        ["nic-on-other-socket", "port-not-active"]
    );

    let text = snapshot(file_with(SMALL), &all()).to_yaml().unwrap();
    assert_eq!(
        codes(&machine(file_with(text.replacen("count: 18", "count: 14", 1)), &all())),
        ["nvlink-down"]
    );
    let described = |pci: &str| {
        codes(&machine(
            file_with(format!(
                "format: gpugate-description\nversion: 2\nsockets: [{{pci: [{pci}]}}]"
            )),
            &all(),
        ))
    };
    assert_eq!(described("{kind: gpu, count: 33}"), ["too-many-gpus", "no-rdma"]);
    assert_eq!(described("{kind: nic, count: 33}"), ["too-many-ports", "no-gpu"]);
    assert_eq!(described("{kind: gpu, id: '10de:2684'}"), ["no-rdma", "gpu-without-gpudirect"]);
}

#[test]
fn what_ifs_change_the_machine_and_diff_says_how() {
    let before = snapshot("hgx-h100", &all());
    let mut after = machine("hgx-h100", &all().without(["GPU7", "0000:3f:00.0"]));
    after.set_port("mlx5_0:1", false).unwrap();
    after.narrow(&"gpu3=Gen4 x8".parse().unwrap()).unwrap();
    assert_eq!(codes(&after), ["nic-behind-cpu", "link-narrow", "port-down"]);

    let lines = |machine: &Machine| {
        let changes = diff(&before, &machine.snapshot, false, true).into_iter();
        let changes = changes
            .map(|change| [Some(change.subject), change.property, change.before, change.after]);
        changes.map(|parts| parts.map(Option::unwrap_or_default).join("|")).collect::<Vec<_>>()
    };
    assert_eq!(
        lines(&after),
        [
            "0000:13:00.0 GPU0|nearest NICs|PIX to mlx5_0|NODE to mlx5_1 mlx5_2 mlx5_3",
            "0000:14:00.0 mlx5_0|port 1|ACTIVE InfiniBand 400 Gb/s|DOWN InfiniBand 400 Gb/s",
            "0000:22:00.0 GPU3|link|Gen5 x16|Gen4 x8",
            "0000:3c:00.0||Broadcom switch|",
            "0000:3e:00.0 GPU7||NVIDIA H100 80GB HBM3|",
            "0000:3f:00.0 mlx5_7||Mellanox ConnectX-7|",
        ]
    );
    after.set_port("uverbs0", true).unwrap();
    assert_eq!(lines(&after).len(), 4);
    assert_eq!(lines(&machine("hgx-h100", &all())), [""; 0]);
}

#[test]
fn a_wrong_what_if_is_refused() {
    let mut machine = machine("hgx-a100", &all());
    let mut narrow = |text: &str| machine.narrow(&text.parse().unwrap()).unwrap_err().to_string();
    assert!(narrow("GPU0=gen5").contains("is Gen4 x16, so Gen5 x16 would not narrow it"));
    assert!(narrow("GPU9=x8").contains("no GPU or RDMA device \"GPU9\"; this machine has GPU0"));
    for text in ["GPU0", "GPU0=", "GPU0=x3", "GPU0=gen0", "GPU0=fast"] {
        assert!(text.parse::<topology::Narrowing>().is_err(), "{text}");
    }
    assert!(
        machine
            .set_port("mlx5_0:2", false)
            .unwrap_err()
            .to_string()
            .contains("no port \"2\"; it has 1")
    );
    common::refused("hgx-a100", &all().without(["mlx5_8"]), &["no GPU or RDMA device"]);
}
