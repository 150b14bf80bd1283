//! Made-up dumps of a sysfs, each with the quirks of one kind of real dump.

use std::fs;

use crate::Dump;

const ROOT: &str = "devices/pci0000:00";

/// Those that are machines, with their names.
pub fn machines() -> [(&'static str, Dump); 4] {
    [
        ("guest", guest_with_one_gpu()),
        ("long domains", long_domains()),
        ("GPU memory", gpu_memory_as_numa_nodes()),
        ("mlx4", mlx4_node()),
    ]
}

/// A virtual machine, saved without `config`, `uevent` and the links to subsystems.
pub fn guest_with_one_gpu() -> Dump {
    let dump = Dump::default();
    let (port, other) = (dump.bridge(ROOT, "0000:00:03.0"), dump.bridge(ROOT, "0000:00:03.1"));
    let gpu = dump.gpu(&port, "0000:04:00.0");
    let disk = dump.function(&other, "0000:05:00.0", 0x01_0000, 0x1af4);
    for dir in [&port, &other, &gpu, &disk] {
        dump.line(&format!("{dir}/numa_node"), "-1");
    }
    dump.line(&format!("{gpu}/device"), "0x1eb8")
        .link(&format!("{gpu}/driver"), "bus/pci/drivers/nvidia");
    dump
}

/// Two functions are in a domain of five digits, and their links end in a slash.
pub fn long_domains() -> Dump {
    let dump = Dump::default();
    dump.function(ROOT, "0000:00:00.0", 0x06_0000, 0x8086);
    for id in ["10002:00:00.0", "10002:00:07.0"] {
        let dir = dump.function("devices/pci10002:00", id, 0x01_0802, 0x8086);
        let link = format!("bus/pci/devices/{id}");
        fs::remove_file(dump.at(&link)).unwrap();
        dump.link(&link, &format!("{dir}/"));
    }
    dump
}

/// Sparse NUMA nodes, two without CPUs. There is no PCI tree: a GPU is a stub in `bus/pci`.
pub fn gpu_memory_as_numa_nodes() -> Dump {
    let dump = Dump::default();
    for (node, cpus) in [(0, "0"), (8, "1"), (254, ""), (255, "")] {
        let dir = format!("devices/system/node/node{node}");
        dump.line(&format!("{dir}/cpulist"), cpus).link(&format!("{dir}/subsystem"), "bus/node");
    }
    dump.line("bus/pci/devices/0007:02:00.0/class", "0x030200");
    dump
}

/// One function appears below two roots.
pub fn duplicate_function() -> Dump {
    let dump = Dump::default();
    dump.gpu(ROOT, "0000:21:00.0");
    fs::remove_file(dump.at("bus/pci/devices/0000:21:00.0")).unwrap();
    dump.gpu("devices/pci0000:20", "0000:21:00.0");
    dump
}

/// A copy of `class/infiniband` and nothing else.
pub fn infiniband_class_alone() -> Dump {
    let dump = Dump::default();
    fs::remove_dir_all(dump.at("devices")).unwrap();
    dump.file("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE");
    dump
}

/// Two sockets of two CPUs. The second has a ConnectX-3, of class 0x028000, with no `gid_attrs`.
/// One link in `class/infiniband` dangles, and the ibdev holds a directory of its own name.
pub fn mlx4_node() -> Dump {
    let dump = Dump::default();
    let write = |dir: &str, files: &[(&str, &str)]| {
        files.iter().for_each(|(name, line)| _ = dump.line(&format!("{dir}/{name}"), line));
    };
    // hwloc knows a dump by its `proc`.
    dump.line("../proc/cpuinfo", "vendor_id : GenuineIntel");
    write("devices/system", &[("cpu/online", "0-3"), ("node/online", "0-1")]);
    for (socket, list, mask) in [("0", "0-1", "3"), ("1", "2-3", "c")] {
        let node = format!("devices/system/node/node{socket}");
        let memory = format!("Node {socket} MemTotal: 1048576 kB");
        write(&node, &[("cpulist", list), ("cpumap", mask), ("meminfo", &memory)]);
        for cpu in list.split('-') {
            let own = (1 << cpu.parse::<u8>().unwrap()).to_string();
            let dir = format!("devices/system/cpu/cpu{cpu}");
            write(
                &format!("{dir}/topology"),
                &[
                    ("physical_package_id", socket),
                    ("core_id", cpu),
                    ("core_siblings", mask),
                    ("thread_siblings", &own),
                ],
            );
            write(
                &format!("{dir}/cache/index0"),
                &[("level", "3"), ("type", "Unified"), ("size", "4096K"), ("shared_cpu_map", mask)],
            );
        }
    }
    dump.netdev(&dump.function(ROOT, "0000:00:19.0", 0x02_0000, 0x8086), "eth0");

    let port = dump.bridge("devices/pci0000:40", "0000:40:02.0");
    let nic = dump.function(&port, "0000:41:00.0", 0x02_8000, 0x15b3);
    for dir in [&port, &nic] {
        write(dir, &[("numa_node", "1"), ("local_cpus", "c"), ("local_cpulist", "2-3")]);
    }
    let modalias = "pci:v000015B3d00001003sv000015B3sd00000001bc02sc80i00";
    write(&nic, &[("device", "0x1003"), ("modalias", modalias)]);
    write(&format!("{nic}/infiniband_verbs/uverbs0"), &[("abi_version", "4")]);
    dump.netdev(&nic, "ib0");
    let (ibdev, guid) = (dump.ibdev(&nic, "mlx4_0", 0), "0200:0000:00aa:bb00");
    write(
        &ibdev,
        &[
            ("node_type", "1: CA"),
            ("node_guid", guid),
            ("sys_image_guid", guid),
            ("hca_type", "MT4099"),
            ("fw_ver", "2.40.0"),
            ("hw_rev", "1"),
            ("mlx4_0/node_type", "1: CA"),
        ],
    );
    write(
        &format!("{ibdev}/ports/1"),
        &[
            ("phys_state", "5: LinkUp"),
            ("link_layer", "InfiniBand"),
            ("rate", "56 Gb/sec (4X FDR)"),
            ("lid", "0x7"),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x1"),
            ("sm_sl", "0"),
            ("cap_mask", "0x02510868"),
            ("gids/0", "fe80:0000:0000:0000:0200:0000:00aa:bb01"),
            ("pkeys/0", "0xffff"),
        ],
    );
    dump.link("class/infiniband/gone0", "devices/virtual/infiniband/gone0");
    dump
}
