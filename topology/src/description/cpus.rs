//! The CPUs and NUMA nodes of a described machine.

use super::Socket;
use crate::mend::register;
use crate::node::Dir;

/// A set of CPUs, in both of the kernel's spellings.
pub(super) struct CpuSet {
    pub(super) mask: String,
    pub(super) list: String,
}

impl CpuSet {
    /// `cpus` ascend, and are all below `total`.
    fn new(cpus: &[usize], total: usize) -> Self {
        let mut words = vec![0_u32; total.div_ceil(32)];
        for cpu in cpus {
            words[cpu / 32] |= 1 << (cpu % 32);
        }
        let word = |(index, word): (usize, &u32)| {
            let digits = (total - 32 * index).min(32).div_ceil(4);
            format!("{word:0digits$x}")
        };
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        Self {
            mask: words.iter().enumerate().rev().map(word).collect::<Vec<_>>().join(","),
            list: cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(","),
        }
    }

    pub(super) fn write(&self, dir: &mut Dir, mask: &str, list: &str) {
        dir.add_line(mask, &self.mask).add_line(list, &self.list);
    }
}

pub(super) struct NumaNode {
    pub(super) id: usize,
    pub(super) cpus: CpuSet,
}

pub(super) fn build(sys: &mut Dir, sockets: &[Socket]) -> Vec<NumaNode> {
    // As on x86: the first thread of every core is numbered before any second thread.
    let mut cores: Vec<Vec<Vec<usize>>> =
        sockets.iter().map(|socket| vec![Vec::new(); socket.cores.0 as usize]).collect();
    let mut total = 0;
    for thread in 0..sockets.iter().map(|socket| socket.threads_per_core.0).max().unwrap_or(0) {
        for (cores, _) in
            cores.iter_mut().zip(sockets).filter(|(_, socket)| thread < socket.threads_per_core.0)
        {
            for core in cores {
                core.push(total);
                total += 1;
            }
        }
    }

    let first = |count: usize| CpuSet::new(&(0..count).collect::<Vec<_>>(), count).list;
    for name in ["online", "possible", "present"] {
        sys.make("devices/system/cpu").add_line(name, first(total));
    }
    sys.make("devices/system/cpu").add_line("offline", "").add_line("kernel_max", 8191);
    for name in ["online", "possible", "has_cpu", "has_memory", "has_normal_memory"] {
        sys.make("devices/system/node").add_line(name, first(sockets.len()));
    }

    let node = |(id, cores): (usize, &Vec<Vec<usize>>)| {
        let mut cpus = cores.concat();
        cpus.sort_unstable();
        let node = NumaNode { id, cpus: CpuSet::new(&cpus, total) };
        add_node(sys, &node, sockets);
        for (core_id, threads) in cores.iter().enumerate() {
            let core = CpuSet::new(threads, total);
            for &cpu in threads {
                add_cpu(sys, cpu, core_id, &core, &node);
            }
        }
        node
    };
    cores.iter().enumerate().map(node).collect()
}

fn add_node(sys: &mut Dir, node: &NumaNode, sockets: &[Socket]) {
    let id = node.id;
    let at = format!("devices/system/node/node{id}");
    register(sys, &at, "bus/node", None);
    let dir = sys.make(&at);
    node.cpus.write(dir, "cpumap", "cpulist");
    let distances: Vec<&str> =
        (0..sockets.len()).map(|other| if other == id { "10" } else { "21" }).collect();
    let kib = u64::from(sockets[id].memory_gib.0) << 20;
    dir.add_line("distance", distances.join(" ")).add_line(
        "meminfo",
        format!("Node {id} MemTotal:       {kib} kB\nNode {id} MemFree:        {kib} kB"),
    );
}

fn add_cpu(sys: &mut Dir, cpu: usize, core_id: usize, core: &CpuSet, node: &NumaNode) {
    let at = format!("devices/system/cpu/cpu{cpu}");
    let node_dir = format!("devices/system/node/node{}", node.id);
    register(sys, &at, "bus/cpu", None);
    sys.add_link(&format!("{at}/node{}", node.id), &node_dir)
        .add_link(&format!("{node_dir}/cpu{cpu}"), &at);

    let topology = sys.make(&at).add_line("online", 1).make("topology");
    topology.add_line("core_id", core_id).add_line("physical_package_id", node.id);
    // Each set has an older name and a newer one, and readers use both.
    core.write(topology, "thread_siblings", "thread_siblings_list");
    core.write(topology, "core_cpus", "core_cpus_list");
    node.cpus.write(topology, "core_siblings", "core_siblings_list");
    node.cpus.write(topology, "package_cpus", "package_cpus_list");
}
