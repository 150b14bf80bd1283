//! What holds for every machine, shown on seeded random ones.

#![allow(clippy::unwrap_used)]

mod common;

use std::collections::BTreeSet;

use common::{View, all, file_with, snapshot};
use integration::Dump;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use topology::{Content, Selection, Tree};

#[derive(Clone, Debug)]
enum Part {
    Gpu {
        granted: bool,
    },
    /// One entry for each function: whether it is granted.
    Nic {
        functions: Vec<bool>,
        with_vfs: bool,
    },
    Disk,
    Bridge(Vec<Part>),
}

#[derive(Clone, Debug)]
struct Plan {
    /// What lies above each root, its domain, and what is on it.
    roots: Vec<(&'static str, u32, Vec<Part>)>,
    soft_roce: Vec<bool>,
    /// Every endpoint gets these files.
    files: Vec<(String, Vec<u8>)>,
}

fn plan() -> impl Strategy<Value = Plan> {
    let granted = || prop::bool::weighted(0.4);
    let endpoint = prop_oneof![
        granted().prop_map(|granted| Part::Gpu { granted }),
        (prop::collection::vec(granted(), 1..4), any::<bool>())
            .prop_map(|(functions, with_vfs)| Part::Nic { functions, with_vfs }),
        Just(Part::Disk),
    ];
    let part = endpoint
        .prop_recursive(4, 10, 3, |part| prop::collection::vec(part, 0..4).prop_map(Part::Bridge));
    let above = prop::sample::select(vec![
        "devices",
        "devices/LNXSYSTM:00/VMBUS:00/guid",
        "devices/platform/soc",
    ]);
    let root =
        (above, prop::sample::select(vec![0, 0x100, 0x1_0000]), prop::collection::vec(part, 0..4));
    // Words and signs that YAML would take for something else.
    let tricky = || {
        prop::sample::select(vec![
            "null",
            "~",
            "no",
            "0x10",
            "1e3",
            "007",
            "<<",
            "- a",
            "a: b",
            "#",
            " ",
            "'",
            "\"",
            "\\",
            "*a",
            "!x",
            "\t",
            "end: true",
            "---",
        ])
    };
    let name = prop_oneof![tricky().prop_map(String::from), "[^/\0.][^/\0]{0,8}"];
    let value = prop_oneof![
        tricky().prop_map(Vec::from),
        "[ -~\n\t]{0,200}".prop_map(Vec::from),
        prop::collection::vec(any::<u8>(), 0..40)
    ];
    (
        prop::collection::vec(root, 1..4),
        prop::collection::vec(granted(), 0..3),
        prop::collection::vec((name, value), 0..4),
    )
        .prop_map(|(roots, soft_roce, files)| Plan { roots, soft_roce, files })
}

/// A plan written out, and what its view must and must not hold.
#[derive(Default)]
struct Model {
    dump: Dump,
    buses: u32,
    nics: u32,
    gpus: Vec<String>,
    ibdevs: BTreeSet<String>,
    functions: BTreeSet<String>,
    /// No name, link or value in the view may hold one of these.
    secrets: Vec<String>,
}

impl Model {
    fn of(plan: &Plan) -> Self {
        let mut model = Self::default();
        for ((above, domain, parts), offset) in plan.roots.iter().zip(0..) {
            model.buses = 0;
            model.bus(
                &format!("{above}/pci{:04x}:00", domain + offset),
                domain + offset,
                parts,
                plan,
            );
        }
        for &granted in &plan.soft_roce {
            model.ibdev("devices/virtual", granted);
        }
        // Naming no device would mean all of them.
        model.ibdev("devices/virtual", true);
        model
    }

    fn selection(&self) -> Selection {
        all().gpus(&self.gpus).nics(&self.ibdevs)
    }

    fn ibdev(&mut self, parent: &str, granted: bool) {
        let index = 100 + self.nics;
        self.nics += 1;
        let (ibdev, netdev) = (format!("hca{index}"), format!("eth{index}"));
        let dir = self.dump.ibdev(parent, &ibdev, index);
        self.dump
            .line(&format!("{dir}/ports/1/gid_attrs/ndevs/0"), &netdev)
            .file(&format!("{dir}/ports/1/gid_attrs/ndevs/1"), "");
        self.dump.netdev(parent, &netdev);
        if granted {
            self.ibdevs.insert(ibdev);
        } else {
            self.secrets.extend([ibdev, netdev, format!("uverbs{index}"), format!("umad{index}")]);
        }
    }

    /// Returns whether anything on the bus is granted.
    fn bus(&mut self, parent: &str, domain: u32, parts: &[Part], plan: &Plan) -> bool {
        let (bus, before) = (self.buses, self.functions.len());
        self.buses += 1;
        for (part, device) in parts.iter().zip(1..) {
            let id = |function: usize| format!("{domain:04x}:{bus:02x}:{device:02x}.{function}");
            let functions = match part {
                Part::Gpu { granted } => {
                    self.gpus.extend(granted.then(|| id(0)));
                    vec![(self.dump.gpu(parent, &id(0)), *granted)]
                }
                Part::Disk => vec![(self.dump.function(parent, &id(0), 0x01_0802, 0x144d), false)],
                Part::Bridge(below) => {
                    let dir = self.dump.bridge(parent, &id(0));
                    vec![(dir.clone(), self.bus(&dir, domain, below, plan))]
                }
                Part::Nic { functions, with_vfs } => {
                    let function = |(index, &granted): (usize, &bool)| {
                        let dir = self.dump.function(parent, &id(index), 0x02_0700, 0x15b3);
                        self.ibdev(&dir, granted);
                        if *with_vfs && index > 0 {
                            let pf = format!("{parent}/{}", id(0));
                            self.dump
                                .link(&format!("{dir}/physfn"), &pf)
                                .link(&format!("{pf}/virtfn{index}"), &dir);
                        }
                        (dir, granted || (index == 0 && functions.contains(&true)))
                    };
                    functions.iter().enumerate().map(function).collect()
                }
            };
            for (index, (dir, served)) in functions.into_iter().enumerate() {
                self.dump
                    .link(&format!("{dir}/driver"), "bus/pci/drivers/any")
                    .link(&format!("{dir}/iommu_group"), "kernel/iommu_groups/1");
                self.dump
                    .link(&format!("bus/pci/drivers/any/{}", id(index)), &dir)
                    .link(&format!("{dir}/dangling"), "devices/gone");
                plan.files.iter().for_each(|(name, value)| {
                    _ = self.dump.file(&format!("{dir}/extra/{name}"), value)
                });
                if served {
                    _ = self.functions.insert(id(index))
                } else {
                    self.secrets.push(id(index))
                }
            }
        }
        self.functions.len() > before
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_snapshot_survives_its_file(plan in plan()) {
        let original = snapshot(Model::of(&plan).dump.root(), &all().all_pci(true));
        let text = original.to_yaml().unwrap();
        let loaded = snapshot(file_with(&text), &all());
        prop_assert!(loaded == original, "{}", text);
        prop_assert_eq!(loaded.to_yaml().unwrap(), text);
        prop_assert!(Tree::render(loaded) == Tree::render(original));
    }

    #[test]
    fn no_link_dangles_or_leaves_the_tree(plan in plan()) {
        let model = Model::of(&plan);
        for selection in [model.selection(), all().all_pci(true)] {
            common::view(model.dump.root(), &selection).assert_sound();
        }
    }

    #[test]
    fn exactly_what_was_granted_is_served(plan in plan()) {
        let model = Model::of(&plan);
        let whole = snapshot(model.dump.root(), &all().all_pci(true));
        // Selecting at capture, and selecting from a snapshot later.
        for snapshot in [snapshot(model.dump.root(), &model.selection()), whole.select(&model.selection()).unwrap()] {
            let view = View(Tree::render(snapshot));
            prop_assert_eq!(view.ls("bus/pci/devices"), Vec::from_iter(&model.functions));
            prop_assert_eq!(view.ls("class/infiniband"), Vec::from_iter(&model.ibdevs));
            prop_assert_eq!(view.ls("class/net").len(), model.ibdevs.len());
            for inode in view.0.inodes() {
                let content = match &inode.content {
                    Content::Link(text) => text.as_str().into(),
                    Content::File(file) => String::from_utf8_lossy(file.value.as_deref().unwrap_or_default()),
                    Content::Dir(_) => "".into(),
                };
                let leak = model.secrets.iter().find(|&secret| inode.name == *secret || content.split(['/', '\n', '=']).any(|word| word == secret));
                prop_assert!(leak.is_none(), "{} shows {:?}", view.0.path(inode), leak);
            }
        }
    }

    #[test]
    fn an_inodes_number_depends_on_its_path_alone(plan in plan()) {
        let model = Model::of(&plan);
        let (part, whole) = (common::view(model.dump.root(), &model.selection()).0, common::view(model.dump.root(), &all().all_pci(true)).0);
        for inode in part.inodes() {
            prop_assert_eq!(whole.find(&part.path(inode)).map(|same| same.number), Some(inode.number));
        }
    }
}
