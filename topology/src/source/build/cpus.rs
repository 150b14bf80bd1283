//! CPUs and NUMA nodes.

use std::collections::BTreeMap;

use super::Builder;
use crate::model::cpuset::{self, CpuSet, CpuSetText, MAX_CPUS};
use crate::model::node::{Dir, Node};
use crate::model::path;
use crate::source::repair::register;

const CPUS: &str = "devices/system/cpu";
const NODES: &str = "devices/system/node";

#[derive(Default)]
pub(crate) struct NumaNode {
    pub(crate) cpus: CpuSet,
    pub(crate) memory_kib: u64,
    /// The distance to each node, where the source gives one.
    pub(crate) distances: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub(crate) package: u32,
    pub(crate) core: u32,
}

/// Where a PCI function is: its NUMA node, if it has one, and the CPUs near it.
#[derive(Clone)]
pub(crate) struct Place {
    node: Option<u32>,
    cpus: CpuSetText,
}

impl Place {
    pub(super) fn bytes(&self) -> usize {
        self.cpus.bytes()
    }

    pub(super) fn write(&self, function: &mut Dir) {
        function.add_line("numa_node", self.node.map_or(-1, i64::from));
        self.cpus.write(function, "local_cpus", "local_cpulist");
    }
}

#[derive(Default)]
pub(crate) struct Cpus {
    pub(crate) nodes: BTreeMap<u32, NumaNode>,
    /// The hardware threads, by CPU number. Each belongs to one of the nodes.
    pub(crate) threads: BTreeMap<u32, Thread>,
}

impl Cpus {
    /// Adds those of `cpus` that no node has yet to a node, each as a core of `package`.
    pub(crate) fn add(&mut self, node: u32, package: u32, cpus: &CpuSet) -> &mut NumaNode {
        let node = self.nodes.entry(node).or_default();
        for &cpu in cpus {
            self.threads.entry(cpu).or_insert_with(|| {
                node.cpus.insert(cpu);
                Thread { package, core: cpu }
            });
        }
        node
    }

    fn spell(&self, cpus: &CpuSet) -> CpuSetText {
        CpuSetText::new(cpus, self.threads.last_key_value().map_or(0, |last| last.0 + 1))
    }

    /// The place of a function that is near `cpus`; by default, near those of its node.
    pub(crate) fn place(&self, node: Option<u32>, cpus: Option<&CpuSet>) -> Place {
        let cpus = cpus.or(node.and_then(|node| self.nodes.get(&node)).map(|node| &node.cpus));
        let known = |cpu: &u32| self.threads.contains_key(cpu);
        let cpus = match cpus {
            Some(cpus) => cpus.iter().copied().filter(known).collect(),
            None => self.threads.keys().copied().collect(),
        };
        Place { node, cpus: self.spell(&cpus) }
    }

    pub(crate) fn write(&self, Builder { sys, budget, .. }: &mut Builder) -> Result<(), String> {
        if self.threads.len() > MAX_CPUS as usize {
            return Err(format!("the machine is past the limit of {MAX_CPUS} CPUs"));
        }
        let all = cpuset::list(&self.threads.keys().copied().collect());
        for name in ["online", "possible", "present"] {
            sys.make(CPUS).add_line(name, &all);
        }
        sys.make(CPUS).add_line("offline", "").add_line("kernel_max", 8191);
        for name in ["online", "possible", "has_cpu", "has_memory", "has_normal_memory"] {
            let nodes =
                self.nodes.iter().filter(|(_, node)| name != "has_cpu" || !node.cpus.is_empty());
            let nodes = cpuset::list(&nodes.map(|(&id, _)| id).collect());
            sys.make(NODES).add_line(name, nodes);
        }

        let mut cores = BTreeMap::<_, CpuSet>::new();
        let mut packages = BTreeMap::<_, CpuSet>::new();
        for (&cpu, thread) in &self.threads {
            cores.entry((thread.package, thread.core)).or_default().insert(cpu);
            packages.entry(thread.package).or_default().insert(cpu);
        }
        let (cores, packages) = (self.spell_each(cores), self.spell_each(packages));
        let sets =
            |thread: &Thread| [&cores[&(thread.package, thread.core)], &packages[&thread.package]];
        budget
            .spend_on_cpus(self.threads.values().flat_map(sets).map(|set| 2 * set.bytes()).sum())?;
        for (&id, node) in &self.nodes {
            let at = format!("{NODES}/node{id}");
            self.write_node(register(sys, &at, "bus/node", None), id, node);
            for cpu in &node.cpus {
                let thread = self.threads[cpu];
                let dir = register(sys, &format!("{CPUS}/cpu{cpu}"), "bus/cpu", None);
                write_cpu(dir, &at, thread, sets(&thread));
            }
        }
        Ok(())
    }

    fn spell_each<K: Ord>(&self, sets: BTreeMap<K, CpuSet>) -> BTreeMap<K, CpuSetText> {
        sets.into_iter().map(|(key, cpus)| (key, self.spell(&cpus))).collect()
    }

    fn write_node(&self, dir: &mut Dir, id: u32, node: &NumaNode) {
        for cpu in &node.cpus {
            let target = format!("{CPUS}/cpu{cpu}");
            dir.add(path::name(&target), Node::Link(target.clone()));
        }
        self.spell(&node.cpus).write(dir, "cpumap", "cpulist");
        let distance = |other: &u32| {
            node.distances.get(other).unwrap_or(if *other == id { &10 } else { &21 }).to_string()
        };
        let kib = node.memory_kib;
        dir.add_line("distance", self.nodes.keys().map(distance).collect::<Vec<_>>().join(" "))
            .add_line(
                "meminfo",
                format!("Node {id} MemTotal:       {kib} kB\nNode {id} MemFree:        {kib} kB"),
            );
    }
}

fn write_cpu(dir: &mut Dir, node: &str, thread: Thread, [core, package]: [&CpuSetText; 2]) {
    dir.add(path::name(node), Node::Link(node.to_owned()));
    let topology = dir.add_line("online", 1).make("topology");
    topology.add_line("core_id", thread.core).add_line("physical_package_id", thread.package);
    // Each set has an older name and a newer one, and readers use both.
    core.write(topology, "thread_siblings", "thread_siblings_list");
    core.write(topology, "core_cpus", "core_cpus_list");
    package.write(topology, "core_siblings", "core_siblings_list");
    package.write(topology, "package_cpus", "package_cpus_list");
}
