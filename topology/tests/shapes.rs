//! The shapes that real machines have. `docs/sysfsd.md` lists them.

mod common;

use common::{all, gpu, nic, refused, snapshot, view};
use integration::{Dump, odd_dumps, real_machine};
use nix::errno::Errno;

const ROOT: &str = "devices/pci0000:00";

/// A dump with a root port, and that port's directory.
fn with_port() -> (Dump, String) {
    let dump = Dump::default();
    let port = dump.bridge(ROOT, "0000:00:01.0");
    (dump, port)
}

#[test]
fn a_pci_root_below_vmbus() {
    let dump = Dump::default();
    let vmbus = "devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00";
    let function = dump.nic(
        &format!("{vmbus}/00000041-0101-0000-3135-423331303142/pci0101:00"),
        "0101:00:00.0",
        "mlx5_ib0",
        0,
    );
    dump.gpu(&format!("{vmbus}/47505500-0001-0000-3130-444531444234/pci0001:00"), "0001:00:00.0");
    let view = view(dump.root(), &nic("mlx5_ib0"));
    view.assert_sound();
    assert_eq!(view.realpath("class/infiniband/mlx5_ib0/device"), Some(function));
    assert_eq!(view.ls(vmbus), ["00000041-0101-0000-3135-423331303142"]);
}

#[test]
fn a_domain_of_five_digits() {
    let dump = Dump::default();
    let vmd = dump.function(ROOT, "0000:00:0e.0", 0x01_0400, 0x8086);
    dump.gpu(&dump.bridge(&format!("{vmd}/pci10000:e0"), "10000:e0:06.0"), "10000:e1:00.0");
    let view = view(dump.root(), &gpu("10000:e1:00.0"));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices"), ["0000:00:0e.0", "10000:e0:06.0", "10000:e1:00.0"]);
    assert!(
        topology::load(dump.root(), &all()).unwrap().warnings[0].contains("NCCL will not climb")
    );
}

#[test]
fn numa_nodes_that_are_unknown_sparse_or_without_cpus() {
    let dump = Dump::default();
    dump.line("devices/system/node/node8/cpulist", "2-3")
        .line("devices/system/node/node252/cpulist", "");
    for (id, node) in [("0000:00:02.0", "8"), ("0000:00:03.0", "-1")] {
        dump.line(&format!("{}/numa_node", dump.gpu(ROOT, id)), node);
    }
    let view = view(dump.root(), &all());
    assert_eq!(view.ls("devices/system/node"), ["node0", "node252", "node8"]);
    assert_eq!(view.text("devices/system/node/node252/cpulist"), "\n");
    assert_eq!(view.text("bus/pci/devices/0000:00:03.0/numa_node"), "-1\n");
    assert!(
        topology::load(dump.root(), &all()).unwrap().warnings[0]
            .contains("GPU 0000:00:03.0 has none")
    );
    assert!(topology::load(dump.root(), &gpu("1")).unwrap().warnings.is_empty());
}

#[test]
fn endpoints_on_a_root_bus() {
    let dump = Dump::default();
    let root = "devices/pci0000:10";
    dump.gpu(root, "0000:10:00.0");
    dump.nic(root, "0000:10:1b.0", "rdmap16s27", 0);
    dump.gpu(root, "0000:10:1c.0");
    let view = view(dump.root(), &nic("uverbs0").gpus(["1"]));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices"), ["0000:10:1b.0", "0000:10:1c.0"]);
}

#[test]
fn a_vf_without_its_pf() {
    let (dump, port) = with_port();
    let pf = dump.nic(&port, "0000:01:00.0", "mlx5_0", 0);
    dump.netdev(&pf, "uplink");
    for (index, id) in [(1, "0000:01:00.2"), (2, "0000:01:01.3")] {
        let vf = dump.nic(&port, id, &format!("mlx5_{index}"), index);
        dump.link(&format!("{vf}/physfn"), &pf).link(&format!("{pf}/virtfn{index}"), &vf);
    }
    let view = view(dump.root(), &nic("mlx5_2"));
    view.assert_sound();
    assert_eq!(view.text("class/infiniband/mlx5_2/device/physfn/vendor"), "0x15b3\n");
    assert_eq!(view.ls("class/infiniband"), ["mlx5_2"]);
    assert!(view.has(&format!("{pf}/virtfn2")));
    for hidden in ["infiniband", "infiniband_verbs", "infiniband_mad", "net", "virtfn1"] {
        assert!(!view.ls(&pf).contains(&hidden), "{hidden}");
    }
}

#[test]
fn a_second_function_brings_function_0() {
    let (dump, port) = with_port();
    dump.nic(&port, "0000:01:00.0", "mlx5_0", 0);
    dump.nic(&port, "0000:01:00.1", "mlx5_1", 1);
    assert_eq!(
        view(dump.root(), &nic("uverbs1")).ls("bus/pci/devices"),
        ["0000:00:01.0", "0000:01:00.0", "0000:01:00.1"]
    );
    assert_eq!(
        view(dump.root(), &nic("uverbs1")).ls("class/infiniband_mad"),
        ["abi_version", "umad1"]
    );
    assert_eq!(
        view(dump.root(), &nic("uverbs0")).ls("bus/pci/devices"),
        ["0000:00:01.0", "0000:01:00.0"]
    );
}

#[test]
fn a_bond_over_two_ports() {
    let (dump, port) = with_port();
    let first = dump.nic(&port, "0000:01:00.0", "mlx5_bond_0", 0);
    let second = dump.function(&port, "0000:01:00.1", 0x02_0000, 0x15b3);
    let bond = dump.netdev("devices/virtual", "bond0");
    dump.netdev("devices/virtual", "docker0");
    dump.line(&format!("{bond}/bonding/slaves"), "eth0 eth1");
    for (function, name) in [(&first, "eth0"), (&second, "eth1")] {
        let member = dump.netdev(function, name);
        dump.link(&format!("{member}/master"), &bond)
            .link(&format!("{bond}/lower_{name}"), &member);
    }
    let view = view(dump.root(), &nic("mlx5_bond_0"));
    view.assert_sound();
    assert_eq!(view.ls("class/net"), ["bond0", "eth0", "eth1"]);
    assert_eq!(view.realpath("class/net/bond0/lower_eth1/device"), Some(second));
}

#[test]
fn a_netdev_that_is_down() {
    let (dump, port) = with_port();
    let netdev = dump.netdev(&dump.nic(&port, "0000:01:00.0", "mlx5_0", 0), "ib0");
    for name in ["speed", "duplex", "carrier", "ifalias"] {
        dump.file(&format!("{netdev}/{name}"), "");
    }
    let view = view(dump.root(), &all());
    for name in ["speed", "duplex", "carrier"] {
        assert_eq!(view.read(&format!("class/net/ib0/{name}")), Err(Errno::EINVAL));
    }
    assert_eq!(view.text("class/net/ib0/ifalias"), "");
}

/// That they are read live is tested in the guest.
#[test]
fn a_sparse_gid_table() {
    let dump = Dump::default();
    let port = dump.ibdev(&dump.function(ROOT, "0000:00:02.0", 0x02_0000, 0x15b3), "mlx5_0", 0)
        + "/ports/1";
    dump.netdev("devices/virtual", "vlan7");
    dump.file(&format!("{port}/gid_attrs/types/0"), "")
        .line(&format!("{port}/gid_attrs/types/5"), "RoCE v2");
    dump.line(&format!("{port}/gid_attrs/ndevs/5"), "vlan7");
    let view = view(dump.root(), &all());
    assert_eq!(view.read(&format!("{port}/gid_attrs/types/0")), Err(Errno::EINVAL));
    assert_eq!(view.ls("class/net"), ["vlan7"]);
    assert_eq!(view.0.ports(), [port.trim_end_matches("/1")]);
    assert!(view.0.inodes().all(|inode| inode.in_ports == view.0.path(inode).contains("/ports/")));
}

#[test]
fn names_are_opaque() {
    let dump = Dump::default();
    let names = ["ibp115s0f0", "rocep1s0", "rdmap16s27", "net", "ports", "0000:00:1f.0", "a b: #c"];
    for (name, index) in names.into_iter().zip(0..) {
        dump.netdev(&dump.nic(ROOT, &format!("0000:00:0{index}.0"), name, index), name);
    }
    for (index, name) in names.into_iter().enumerate() {
        let view = view(dump.root(), &nic(name));
        view.assert_sound();
        assert_eq!((view.ls("class/infiniband"), view.ls("class/net")), (vec![name], vec![name]));
        assert_eq!(
            view.text(&format!("class/infiniband_verbs/uverbs{index}/ibdev")),
            format!("{name}\n")
        );
        assert_eq!(view.0.ports().len(), 1);
    }
}

#[test]
fn soft_roce() {
    let dump = Dump::default();
    for index in 0..2 {
        let ibdev = dump.ibdev("devices/virtual", &format!("rxe{index}"), index);
        dump.line(&format!("{ibdev}/parent"), &format!("d{index}"))
            .netdev("devices/virtual", &format!("d{index}"));
    }
    let view = view(dump.root(), &nic("/dev/infiniband/uverbs1"));
    view.assert_sound();
    assert_eq!(view.realpath("class/infiniband/rxe1").unwrap(), "devices/virtual/infiniband/rxe1");
    assert!(!view.has("class/infiniband/rxe1/device") && !view.has("class/infiniband/rxe0"));
    assert_eq!(view.ls("class/net"), ["d1"]);
}

#[test]
fn gpus_without_a_nic_and_the_reverse() {
    let count = |view: &common::View, class: &str| {
        let functions = view.ls("bus/pci/devices").into_iter();
        functions
            .filter(|id| view.text(&format!("bus/pci/devices/{id}/class")).starts_with(class))
            .count()
    };
    // GPUs, NICs, NVSwitches.
    for (selection, expected) in
        [(gpu("7"), [1, 0, 4]), (nic("mlx5_7"), [0, 1, 0]), (all(), [8, 8, 4])]
    {
        let view = view("hgx-h100", &selection);
        view.assert_sound();
        assert_eq!(["0x0302", "0x0207", "0x0680"].map(|class| count(&view, class)), expected);
        assert_eq!(view.ls("class/infiniband").len(), expected[1]);
        assert_eq!(view.text("devices/system/node/node1/cpulist"), "56-111,168-223\n");
        assert_eq!(
            view.text("devices/system/cpu/cpu223/topology/thread_siblings_list"),
            "111,223\n"
        );
    }
}

#[test]
fn a_dump_that_lost_its_farms_and_newlines() {
    let (dump, port) = with_port();
    let function = dump.nic(&port, "0000:01:00.0", "mlx5_0", 0);
    dump.link("class/infiniband/scif0", "devices/gone/infiniband/scif0")
        .link(&format!("{function}/firmware_node"), "devices/gone");
    dump.file(&format!("{function}/max_link_width"), "16")
        .file(&format!("{function}/irq"), "33\r\n");
    dump.file(
        &format!("{function}/max_link_speed"),
        format!("8.0 GT/s PCIe\n{}", "\0".repeat(4082)),
    );
    dump.file(&format!("{function}/config"), [[0xb3, 0x15].as_slice(), &[0; 254]].concat());
    dump.file(&format!("{function}/resource0"), "")
        .file(&format!("{function}/vpd"), "x")
        .file(&format!("{function}/remove"), "");

    let view = view(dump.root(), &all());
    view.assert_sound();
    assert_eq!(view.ls("class/infiniband"), ["mlx5_0"]);
    assert_eq!(view.text("class/infiniband_verbs/abi_version"), "6\n");
    let read = |name| view.read(&format!("class/infiniband_verbs/uverbs0/device/{name}")).unwrap();
    assert_eq!(
        ["max_link_width", "irq", "max_link_speed"].map(read),
        [&b"16\n"[..], b"33\n", b"8.0 GT/s PCIe\n"]
    );
    assert_eq!(read("config"), [[0xb3, 0x15].as_slice(), &[0; 62]].concat());
    assert!(
        ["firmware_node", "resource0", "vpd", "remove"]
            .iter()
            .all(|name| !view.ls(&function).contains(name))
    );
}

#[test]
fn every_gpu_and_nic_class() {
    let dump = Dump::default();
    for (class, index) in [0x03_0000, 0x03_0200, 0x03_8000, 0x12_0000].into_iter().zip(0..) {
        dump.function(ROOT, &format!("0000:00:1{index}.0"), class, 0x1002);
    }
    dump.function(ROOT, "0000:00:1e.0", 0x03_0000, 0x1a03);
    assert_eq!(snapshot(dump.root(), &all()).gpus().len(), 4, "a management console is no GPU");

    for (class, index) in [0x02_0000, 0x02_0700, 0x02_8000, 0x0c_0600].into_iter().zip(1..) {
        let port = dump.bridge(ROOT, &format!("0000:00:0{index}.0"));
        let first = dump.function(&port, &format!("0000:0{index}:00.0"), class, 0x15b3);
        dump.ibdev(
            &dump.function(&port, &format!("0000:0{index}:01.2"), class, 0x15b3),
            &format!("hca{index}"),
            index,
        );
        assert!(view(dump.root(), &nic(&format!("hca{index}"))).has(&first), "{class:#x}");
    }
}

#[test]
fn gpus_are_named_as_their_driver_names_them() {
    let dump = Dump::default();
    dump.function(ROOT, "0000:00:02.0", 0x03_0000, 0x8086);
    for (id, minor) in [("0000:00:03.0", 5), ("0000:00:04.0", 2)] {
        dump.gpu(ROOT, id);
        let information = format!(
            "Model: \t\t NVIDIA L4\nGPU UUID: \t GPU-abcdef0{minor}\nDevice Minor: \t {minor}\n"
        );
        dump.file(&format!("../proc/driver/nvidia/gpus/{id}/information"), information);
    }
    for name in ["2", "GPU-abcdef02", "ABCDEF02", "00:04.0", "00000000:00:04.0"] {
        assert_eq!(view(dump.root(), &gpu(name)).ls("bus/pci/devices"), ["0000:00:04.0"], "{name}");
    }
    refused(
        dump.root(),
        &gpu("0"),
        &["no GPU \"0\"", "0000:00:02.0, 5 (0000:00:03.0), 2 (0000:00:04.0)"],
    );
}

#[test]
fn switch_links_and_slots_name_only_what_is_served() {
    let dump = Dump::default();
    let links = "kernel/pci_switch_link/virtual_switch_links";
    let ids = ["0000:00:01.0", "0000:00:02.0", "0000:00:03.0"];
    for (index, id) in ids.into_iter().enumerate() {
        dump.gpu(&dump.bridge(ROOT, id), &format!("0000:1{index}:00.0"));
        dump.line(&format!("bus/pci/slots/{index}/address"), &format!("0000:1{index}:00"));
        ids.iter()
            .filter(|&&peer| peer != id)
            .for_each(|peer| _ = dump.line(&format!("{links}/{id}/{peer}"), ""));
    }
    let view = view(dump.root(), &all().gpus(["0", "2"]));
    assert_eq!(
        (view.ls(links), view.ls(&format!("{links}/{}", ids[0]))),
        (vec![ids[0], ids[2]], vec![ids[2]])
    );
    assert_eq!(view.ls("bus/pci/slots"), ["0", "2"]);
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn a_real_guest_with_one_gpu() {
    let (_dir, root) = real_machine("ghw-");
    let view = view(&root, &gpu("0000:06:00.0"));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices"), ["0000:00:01.5", "0000:06:00.0"]);
    assert_eq!(
        view.read("bus/pci/drivers/nvidia/0000:06:00.0/config").unwrap()[..4],
        [0xde, 0x10, 0xf8, 0x15]
    );
    assert_eq!(common::view(&root, &all().all_pci(true)).ls("bus/pci/devices").len(), 29);
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn a_real_dump_with_long_domains() {
    let (_dir, root) = real_machine("hwloc-2pa-");
    let view = view(root, &all().all_pci(true));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices")[7..], ["10000:00:00.0", "10000:00:04.0"]);
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn a_real_power9s_numa_nodes() {
    let (_dir, root) = real_machine("hwloc-nvidiagpunumanodes");
    let view = view(root, &all());
    assert_eq!(
        view.ls("bus/node/devices"),
        ["node0", "node250", "node251", "node252", "node253", "node254", "node255", "node8"]
    );
    assert_eq!(view.text("devices/system/node/node250/cpulist"), "\n");
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn real_dumps_that_are_no_machine() {
    for (name, cause) in [
        ("hwloc-fakepcilocalities", "0000:43:00.0 appears twice"),
        ("gpud-", "has no devices/ directory"),
    ] {
        let (_dir, root) = real_machine(name);
        refused(root, &all(), &[cause]);
    }
}

#[test]
fn a_guest_saved_without_config_space() {
    let dump = odd_dumps::guest_with_one_gpu();
    let view = view(dump.root(), &gpu("0000:04:00.0"));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices"), ["0000:00:03.0", "0000:04:00.0"]);
    let config = view.read("bus/pci/drivers/nvidia/0000:04:00.0/config").unwrap();
    assert_eq!(config[..4], [0xde, 0x10, 0xb8, 0x1e]);
    assert_eq!(common::view(dump.root(), &all().all_pci(true)).ls("bus/pci/devices").len(), 4);
}

#[test]
fn links_into_a_long_domain_that_end_in_a_slash() {
    let view = view(odd_dumps::long_domains().root(), &all().all_pci(true));
    view.assert_sound();
    assert_eq!(view.ls("bus/pci/devices"), ["0000:00:00.0", "10002:00:00.0", "10002:00:07.0"]);
}

#[test]
fn gpu_memory_as_numa_nodes_with_no_pci_tree() {
    let view = view(odd_dumps::gpu_memory_as_numa_nodes().root(), &all());
    assert_eq!(view.ls("bus/node/devices"), ["node0", "node254", "node255", "node8"]);
    assert_eq!(view.text("devices/system/node/node254/cpulist"), "\n");
}

#[test]
fn dumps_that_are_no_machine() {
    refused(odd_dumps::duplicate_function().root(), &all(), &["0000:21:00.0 appears twice"]);
    refused(
        odd_dumps::infiniband_class_alone().root(),
        &all(),
        &["has no devices/ directory", "class/infiniband alone does not say where"],
    );
}
