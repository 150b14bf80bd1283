//! Real NCCL over real FUSE: Debian 13's, or the one that `GPUGATE_NCCL` names.

#![allow(clippy::unwrap_used)]

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use common::{SETUP, SYSFSD, above, column, json, places, script};
use integration::{Running, machine_files, own_machine_files, sh};
use serde_json::Value;
use tempfile::TempDir;

/// Two GPUs with their NICs, which is enough and quick.
const POD: &str = "hgx-h100 --gpu 0 --gpu 1 --uverbs mlx5_0 --uverbs mlx5_1";
/// Stops NCCL from putting its own choices in place of the paths that it found.
const AS_FOUND: &str = "NCCL_PXN_DISABLE=1 NCCL_NVB_DISABLE=1 NCCL_NET_DISABLE_INTRA=1 NCCL_NET_GDR_LEVEL=SYS NCCL_P2P_LEVEL=SYS";

#[track_caller]
fn nccl(settings: &str, arguments: &str) -> Value {
    json(&format!("{} {settings} sysfsd nccl --json {arguments}", *SETUP))
}

/// The rings' GB/s in all, their worst path to a NIC, and the NICs that they use.
fn rings(outcome: &Value) -> (f64, &str, Vec<&str>) {
    let rings = &outcome["graphs"][0];
    assert_eq!(rings["algorithm"], "ring");
    let mut nics = column(&rings["channels"], "nic_in");
    let total = nics.len() as f64 * rings["gigabytes_between"].as_f64().unwrap();
    nics.sort_unstable();
    nics.dedup();
    (total, rings["path_between"].as_str().unwrap(), nics)
}

/// Each endpoint by its bus id, and each network device by its name, with all that is above it.
fn nccl_places(xml: &str) -> BTreeMap<String, String> {
    places(xml, |node| {
        let place = [above(node, "busid"), above(node, "numaid")].concat().join(" < ");
        let names: Vec<&str> = match node.tag_name().name() {
            "net" => node.attribute("name").unwrap().split('+').collect(),
            "pci" if !node.children().any(|child| child.has_tag_name("pci")) => {
                vec![node.attribute("busid").unwrap()]
            }
            _ => Vec::new(),
        };
        names.into_iter().map(|name| (name.to_owned(), place.clone())).collect()
    })
}

/// Runs NCCL, asserts that each path in `show`'s matrix is the one that NCCL computed, and gives
/// NCCL's dump.
#[track_caller]
fn assert_matrix_agrees(source: &str) -> String {
    assert_matrix_agrees_with("", source)
}

#[track_caller]
fn assert_matrix_agrees_with(settings: &str, source: &str) -> String {
    let dump = tempfile::NamedTempFile::new().unwrap();
    let outcome = nccl(
        &format!("{AS_FOUND} {settings}"),
        &format!("{source} --topo-out {}", dump.path().display()),
    );
    let survey = json(&format!("sysfsd show --json {source}"));
    let [gpus, nics] = ["gpus", "nics"].map(|kind| column(&survey[kind], "name"));
    assert_eq!(column(&outcome["gpus"], "name"), gpus);

    for (index, shown) in survey["gpus"].as_array().unwrap().iter().enumerate() {
        let computed = &outcome["gpus"][index];
        let others = [("to_gpus", &gpus), ("to_nics", &nics)];
        for (kind, (other, name)) in others
            .iter()
            .flat_map(|(kind, names)| names.iter().enumerate().map(move |name| (kind, name)))
        {
            let is_down = *kind == "to_nics"
                && !column(&survey["nics"][other]["ports"], "state").contains(&"ACTIVE");
            let expected = match shown[kind][other].as_str().unwrap() {
                "X" => None,
                _ if is_down => None,
                nvlinks if nvlinks.starts_with("NV") => Some("NVL"),
                "NODE" => Some("PHB"),
                // Without GPUDirect, all goes through the host.
                "PIX" | "PXB" if shown["gpudirect"] == false => Some("PHB"),
                term => Some(term),
            };
            let routes = computed[kind].as_array().unwrap();
            let route = routes.iter().find(|route| {
                route["to"]
                    .as_str()
                    .unwrap()
                    .split('+')
                    .any(|to| to.trim_end_matches("_dma") == *name)
            });
            // Newer versions have a name of their own for PHB over Grace's link.
            let found = route.map(|route| route["path"].as_str().unwrap().replace("P2C", "PHB"));
            assert_eq!(found.as_deref(), expected, "{source}: {} to {name}", gpus[index]);
        }
    }
    fs::read_to_string(dump).unwrap()
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn nccl_finds_each_device_where_a_real_file_has_it() {
    let refusals = [
        ("aws-p5.48xl-topo.xml", "has no GPU"),
        ("azure-ncv4-graph.xml", "an NCCL graph"),
        ("rccl-topo_8p_940.xml", "are not NVIDIA's"),
    ];
    assert_nccl_agrees(machine_files("nccl-xml/"), &refusals);
}

#[test]
fn nccl_finds_each_device_where_a_file_of_our_own_has_it() {
    let refusals = [
        ("no-gpus.xml", "has no GPU"),
        ("graph.xml", "an NCCL graph"),
        ("amd.xml", "are not NVIDIA's"),
    ];
    assert_nccl_agrees(own_machine_files("nccl-xml/"), &refusals);
}

/// `refusals` has the names of the files that NCCL cannot run on, each with the cause.
fn assert_nccl_agrees(files: Vec<PathBuf>, refusals: &[(&str, &str)]) {
    for file in files {
        let (name, source) =
            (file.file_name().unwrap().to_str().unwrap(), file.display().to_string());
        if let Some((_, cause)) = refusals.iter().find(|refusal| refusal.0 == name) {
            script(&format!("{} sysfsd nccl {source}", *SETUP)).ends(1, &[name, cause]);
            continue;
        }
        let (expected, dumped) = (
            nccl_places(&fs::read_to_string(&file).unwrap()),
            nccl_places(&assert_matrix_agrees(&source)),
        );
        assert!(expected.len() > 4);
        for (device, place) in &expected {
            assert_eq!(dumped.get(device), Some(place), "{name}: {device}");
        }
        assert!(
            dumped.keys().all(|device| expected.contains_key(device) || !device.contains(':')),
            "{name}: {dumped:?}"
        );
    }
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn the_matrix_agrees_with_nccl_on_real_hwloc_files() {
    for name in ["aws-p4d", "llnl-coral-lassen", "prrte-turin"] {
        for file in machine_files(&format!("hwloc-xml/{name}")) {
            assert_matrix_agrees(&file.display().to_string());
        }
    }
}

#[test]
fn the_matrix_agrees_with_nccl_on_hwloc_files_of_our_own() {
    for file in own_machine_files("hwloc-xml/") {
        assert_matrix_agrees(&file.display().to_string());
    }
}

#[test]
fn the_matrix_agrees_with_nccl_on_every_preset() {
    // The next test has the preset that needs a newer NCCL, and a rack's job uses no NIC.
    let is_plain = |line: &&str| !line.starts_with("gb300") && !line.starts_with("gb200-nvl72");
    for line in script("sysfsd presets").ok().lines().filter(is_plain) {
        let dump = assert_matrix_agrees(line.split(' ').next().unwrap());
        let cpu = match line.split(' ').next().unwrap() {
            "hgx-b300" => ["GenuineIntel", "modelid=\"173\""],
            "gb200" => ["arch=\"arm64\"", "<c2c bw=\"44712\" count=\"5\""],
            "efa-h100" => ["AuthenticAMD", "familyid=\"175\""],
            "hgx-h100" | "pcie-l40s" => ["GenuineIntel", "modelid=\"143\""],
            _ => ["AuthenticAMD", "familyid=\"143\""],
        };
        assert!(cpu.iter().all(|text| dump.contains(text)), "{dump}");
    }
}

#[test]
fn nccl_climbs_from_a_nics_data_direct_function_in_a_view_of_that_nic_alone() {
    let debian = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/debian");
    let suite = if cfg!(target_arch = "aarch64") {
        "--arch arm64 sid nccl-sid-arm64"
    } else {
        "sid nccl-sid"
    };
    let newer =
        format!("GPUGATE_NCCL={}", sh(&format!("{debian} {suite} libnccl-dev")).ok().trim());
    let pod = "gb300 --gpu 0 --gpu 1 --uverbs mlx5_1";
    let places = nccl_places(&assert_matrix_agrees_with(&newer, pod));
    let survey = json(&format!("sysfsd show --json {pod}"));
    assert!(places["mlx5_1_dma"].starts_with(column(&survey["nics"], "data_direct")[0]));
    assert_eq!(survey["gpus"][1]["to_nics"][0], "PXB");
}

/// It has a Broadcom chip of two levels, linked switches, fused ports, and one bus below two switches.
#[test]
fn nccl_finds_each_device_where_an_awkward_file_has_it() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../topology/tests/samples/nccl.xml");
    let (mut expected, dumped) =
        (nccl_places(&fs::read_to_string(file).unwrap()), nccl_places(&assert_matrix_agrees(file)));
    // NCCL uses sockets only where there is no RDMA.
    expected.remove("eth0");
    assert!(
        expected.iter().all(|(device, place)| dumped.get(device) == Some(place)),
        "{dumped:#?}"
    );
}

#[test]
fn the_graph_changes_with_a_port_down_a_narrow_link_or_the_wrong_socket() {
    let sound = nccl("", POD);
    assert_eq!((rings(&sound).0, rings(&sound).2), (96.0, vec!["mlx5_0", "mlx5_1"]));
    assert_eq!(column(&sound["gpus"][1]["nics"], "to"), ["mlx5_1"]);
    assert_eq!(sound["findings"], serde_json::json!([]));

    let down = nccl("", &format!("{POD} --port-down mlx5_1"));
    assert_eq!((rings(&down).0, rings(&down).2), (48.0, vec!["mlx5_0"]));
    assert_eq!(
        (column(&down["gpus"][1]["nics"], "to"), column(&down["gpus"][1]["nics"], "path")),
        (vec!["mlx5_0"], vec!["PXN"])
    );
    assert!(column(&down["findings"], "code").contains(&"port-down"));

    let wrong = nccl("", "hgx-h100 --gpu 0 --gpu 1 --uverbs mlx5_4 --uverbs mlx5_5");
    assert!(rings(&wrong).0 <= 24.0 && rings(&wrong).1 == "SYS", "{:?}", rings(&wrong));
    assert_eq!(column(&wrong["findings"], "code"), ["nic-on-other-socket"]);

    let narrow = nccl("", &format!("{POD} --narrow mlx5_0=x4 --without mlx5_1"));
    assert_eq!((rings(&narrow).0, rings(&narrow).2), (12.0, vec!["mlx5_0"]));
}

#[test]
fn what_nccl_chooses_by_itself_is_told() {
    let text = |source| script(&format!("{} sysfsd nccl {source}", *SETUP)).ok();
    let split = text("pcie-l40s --gpu 0 --gpu 4 --uverbs mlx5_0 --uverbs mlx5_1");
    assert!(split.contains("NCCL reaches GPU4 over the network"), "{split}");
    let switched = text("hgx-h100 --gpu 0 --gpu 1 --gpu 2 --nodes 1");
    assert!(switched.contains("NVLS") && !switched.contains("over the network"), "{switched}");
}

#[test]
fn settings_are_passed_on() {
    let one = nccl("NCCL_IB_HCA==mlx5_1", POD);
    assert_eq!(
        (rings(&one).2, &one["settings"]["NCCL_IB_HCA"]),
        (vec!["mlx5_1"], &"=mlx5_1".into())
    );
    let sockets = nccl("NCCL_IB_DISABLE=1 NCCL_SOCKET_IFNAME=ibp20 NCCL_CUMEM_ENABLE=0", POD);
    assert_eq!((rings(&sockets).2, &sockets["network"]), (vec!["ibp20s0"], &"Socket".into()));

    let alone = nccl("", &format!("{POD} --nodes 1"));
    assert!(alone["network"].is_null() && alone["graphs"][0]["channels"][0]["nic_in"].is_null());
    let run =
        |settings: &str| script(&format!("{} {settings} sysfsd nccl {POD} --nodes 3", *SETUP));
    let text = run("NCCL_DEBUG=info").ends(0, &["nranks 6", "Init COMPLETE"]).stdout;
    for part in [
        "on 3 nodes of 2 GPUs",
        "Rings: 4 channels of 24 GB/s, 96 GB/s in all",
        "Trees:",
        "GPU1  0000:18:00.0  mlx5_1  48 GB/s  PIX",
    ] {
        assert!(text.contains(part), "{text}");
    }
    run("NCCL_NET=Absent").ends(1, &["ncclCommInitRank failed: "]);
}

#[test]
fn a_vendors_topology_file_is_passed_on() {
    let dir = TempDir::new().unwrap();
    let pod = "hyperv-a100 --gpu 0 --uverbs mlx5_0";
    let overlay = "\u{feff}<system version=\"1\">\r\n<!-- one switch -->\r\n<cpu numaid=\"0\">\r\n\
                   <pci busid=\"ffff:ff:01.0\" class=\"0x060400\" link_speed=\"16 GT/s\" link_width=\"16\">\r\n\
                   <pci busid=\"0001:00:00.0\"/><pci busid=\"0003:00:00.0\"/></pci></cpu></system>";
    fs::write(dir.path().join("vm.xml"), overlay).unwrap();
    let hidden = nccl("", pod);
    let shown = nccl(
        &format!("cd {}; NCCL_TOPO_FILE=vm.xml", dir.path().display()),
        &format!("{pod} --topo-out topo.xml --graph-out graph.xml"),
    );
    assert_eq!((rings(&hidden).1, rings(&shown).1), ("PHB", "PIX"));
    assert_eq!(
        (column(&hidden["findings"], "severity"), column(&shown["findings"], "severity")),
        (vec!["warning"], vec![])
    );
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert!(
        read("topo.xml").contains("AuthenticAMD")
            && read("graph.xml").contains("typeinter=\"PIX\"")
    );
    // Its own dump is a source again.
    assert_eq!(
        json(&format!("sysfsd show --json {}/topo.xml", dir.path().display()))["gpus"][0]["to_nics"]
            [0],
        "PIX"
    );
}

#[test]
fn nccl_is_found_linked_once_or_asked_for() {
    let dir = TempDir::new().unwrap();
    let run = |settings: &str| {
        let (setup, dir) = (&*SETUP, dir.path().display());
        script(&format!(
            "{setup} cd {dir}; export XDG_CACHE_HOME=$PWD TMPDIR=$PWD; N=$GPUGATE_NCCL; unset GPUGATE_NCCL; {settings} hgx-h100 --gpu 0 --nodes 1"
        ))
    };
    run("NCCL_HOME=$N sysfsd nccl").ends(0, &["linking"]);
    assert!(!run("CC=false sysfsd nccl --nccl $N").ends(0, &[]).stderr.contains("linking"));
    run("sysfsd nccl --nccl .")
        .ends(1, &["holds no libnccl.so.2 or libnccl_static.a", "pip install"]);
    run("sysfsd nccl --nccl /bin/sh").ends(1, &["cannot use it", "not NCCL", "pip install"]);
    run(
        "echo 'int a;' | cc -xc -c - -o a.o; ar rc other.a a.o; rm a.o; sysfsd nccl --nccl other.a",
    )
    .ends(1, &["other.a: cannot link it", "not NCCL"]);
    let left =
        sh(&format!("cd {}; find . -mindepth 1 | sort | cut -c 3-15", dir.path().display())).ok();
    assert_eq!(left, "gpugate\ngpugate/lock\ngpugate/nccl-\nother.a\n");
}

#[test]
fn a_run_that_hangs_shows_progress_and_can_be_ended() {
    let dir = TempDir::new().unwrap();
    // sysfsd reads the pipe first, and NCCL then waits for ever to open it.
    let start = |options: &str| {
        let (setup, dir) = (&*SETUP, dir.path().display());
        Running::start(&format!(
            "{setup} cd {dir}; rm -f pipe; mkfifo pipe; echo '<graphs/>' >pipe & TMPDIR=$PWD NCCL_GRAPH_FILE=pipe exec {SYSFSD} nccl {POD} --graph-out graph.xml {options}"
        ))
    };
    let mut run = start("");
    run.await_output("0 of 4 ranks have found their rings");
    let group = run.pid();
    run.signal("SIGTERM");
    run.finish().ends(143, &[]);
    // The pipe's writer is a zombie until init reaps it.
    sh(&format!("pgrep --runstates R,S,D,T -g {group}")).ends(1, &[]);
    start("--timeout 1").finish().ends(1, &["had not finished in time", "--timeout"]);
    assert_eq!(sh(&format!("ls -A {}", dir.path().display())).ok(), "pipe\n");
}

#[test]
fn the_stubs_have_no_warning_and_the_layouts_of_libibverbs() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration/nccl/stubs");
    sh(&format!("cd {dir}; cc -Wall -Wextra -Werror -fsyntax-only *.c")).ok();
    let fields = [
        ("device", "ibv_device", "name:name node_name:dev_name path:ibdev_path"),
        (
            "device_attributes",
            "ibv_device_attr",
            "node_guid:node_guid system_guid:sys_image_guid max_queue_pairs:max_qp ports:phys_port_cnt",
        ),
        (
            "port_attributes",
            "ibv_port_attr",
            "gid_table_size:gid_tbl_len width:active_width speed:active_speed link_layer:link_layer",
        ),
    ];
    let mut source = "#include <stddef.h>\n#include <infiniband/verbs.h>\n#include \"verbs.h\"\n\
                      _Static_assert(sizeof(struct context) >= sizeof(struct ibv_context), \"\");\n"
        .to_owned();
    for (ours, theirs, pairs) in fields {
        source +=
            &format!("_Static_assert(sizeof(struct {ours}) <= sizeof(struct {theirs}), \"\");\n");
        for (a, b) in pairs.split(' ').filter_map(|pair| pair.split_once(':')) {
            source += &format!(
                "_Static_assert(offsetof(struct {ours}, {a}) == offsetof(struct {theirs}, {b}), \"\");\n"
            );
        }
    }
    sh(&format!("cc -iquote {dir} -fsyntax-only -xc - <<'END'\n{source}END")).ok();
}
