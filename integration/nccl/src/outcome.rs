//! The rings, trees and paths that NCCL chose, read from its two dumps and its log.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use roxmltree::{Document, Node};
use serde::Serialize;
use topology::BusId;
use topology::survey::GpuEntry;

use crate::log::{self, End};

/// NCCL's names for its path types, the nearest first.
const PATH_TYPES: [&str; 12] =
    ["LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS", "NET", "DIS"];

/// The result of `ncclCommInitRank`.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// NCCL's version.
    pub version: String,
    /// How many copies of the machine there were.
    pub nodes: u32,
    /// The transport between them: `IB` or `Socket`.
    pub network: Option<String>,
    /// The user's `NCCL_*` settings that NCCL read.
    pub settings: BTreeMap<String, String>,
    /// The graphs for which it found a channel.
    pub graphs: Vec<Graph>,
    /// The first node's GPUs.
    pub gpus: Vec<Rank>,
    /// NCCL's warnings.
    pub warnings: Vec<String>,
}

/// A set of rings or trees within one node.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Graph {
    /// `ring`, `tree`, `nvls` or `collnet`.
    pub algorithm: &'static str,
    /// GB/s of one channel between GPUs.
    pub gigabytes_within: f64,
    /// GB/s of one channel to the network.
    pub gigabytes_between: f64,
    /// The worst path between GPUs.
    pub path_within: String,
    /// The worst path to a NIC.
    pub path_between: String,
    /// The graph's channels.
    pub channels: Vec<Channel>,
}

/// One channel's way through a node.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Channel {
    /// The NIC by which it comes in, if there are other nodes.
    pub nic_in: Option<String>,
    /// The GPUs, in order.
    pub gpus: Vec<String>,
    /// The NIC by which it leaves.
    pub nic_out: Option<String>,
}

/// A GPU, and its paths.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Rank {
    /// The GPU's name in reports, such as `GPU0`.
    pub name: String,
    /// The GPU's PCI function.
    pub bus_id: BusId,
    /// The NICs that NCCL counts as its own: the fastest, and of those the nearest.
    pub nics: Vec<Route>,
    /// The route to each other GPU.
    pub to_gpus: Vec<Route>,
    /// The route to each NIC.
    pub to_nics: Vec<Route>,
}

/// A path that NCCL computed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Route {
    /// The GPU or NIC at its end.
    pub to: String,
    /// The route's type, such as `PIX`.
    pub path: String,
    /// The route's bandwidth in GB/s.
    pub gigabytes: f64,
}

/// Turns the program's exit status into its cause.
pub(crate) fn check(status: u8, log: &str) -> Result<()> {
    let warnings = log::warnings(log);
    let said = if warnings.is_empty() {
        String::new()
    } else {
        format!(": {}", warnings[..warnings.len().min(3)].join("; "))
    };
    match status {
        0 => Ok(()),
        10 => bail!("ncclCommInitRank failed{said}; --log FILE keeps NCCL's whole log"),
        11 => {
            bail!("NCCL crashed{said}; --log FILE keeps its log, and another version may do better")
        }
        12 => bail!("this NCCL is older than 2.22, and would need real devices to finish its init"),
        13 => bail!("NCCL had not finished in time; allow more with --timeout, or use fewer nodes"),
        129.. => bail!("NCCL was interrupted"),
        _ => bail!("NCCL could not be started"),
    }
}

fn number(node: Node<'_, '_>, name: &str) -> Option<u64> {
    let text = node.attribute(name)?;
    text.strip_prefix("0x")
        .map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

/// NCCL does not escape the names that it dumps, so this does without a parser.
fn nets(topology: &str) -> BTreeMap<u64, String> {
    let net = |line: &str| {
        let (name, rest) =
            line.trim_start().strip_prefix("<net name=\"")?.rsplit_once(" dev=\"")?;
        let name = name.rsplit_once("\" ").map_or(name.strip_suffix('"'), |split| Some(split.0))?;
        Some((rest.split('"').next()?.parse().ok()?, name.to_owned()))
    };
    topology.lines().filter(|line| !line.contains(" net=\"0\"")).filter_map(net).collect()
}

impl Outcome {
    pub(crate) fn read(
        topology: &str,
        graph: &str,
        log: &str,
        gpus: &[GpuEntry],
        nodes: u32,
    ) -> Result<Self> {
        let nets = nets(topology);
        let graphs = Document::parse(graph).context("NCCL's graph dump is not well-formed")?;
        let graphs =
            graphs.root_element().children().filter_map(|graph| read_graph(graph, gpus, &nets));

        let mut settings = log::settings(log);
        settings.retain(|name, value| match std::env::var(name) {
            Ok(theirs) if name.ends_with("_FILE") => {
                *value = theirs;
                !name.contains("DUMP")
            }
            theirs => {
                theirs.is_ok()
                    && !matches!(
                        name.as_str(),
                        "NCCL_HOSTID" | "NCCL_CUMEM_ENABLE" | "NCCL_RUNTIME_CONNECT"
                    )
            }
        });
        Ok(Self {
            version: log::after(log, "NCCL version ").unwrap_or("of unknown version").to_owned(),
            nodes,
            network: log::after(log, "Using network ").filter(|_| nodes > 1).map(str::to_owned),
            settings,
            graphs: graphs.collect(),
            gpus: ranks(log, gpus, &nets),
            warnings: log::warnings(log),
        })
    }
}

fn read_graph(
    graph: Node<'_, '_>,
    gpus: &[GpuEntry],
    nets: &BTreeMap<u64, String>,
) -> Option<Graph> {
    let channel = |channel: Node<'_, '_>| {
        let indexes = |kind| {
            channel
                .children()
                .filter(move |hop| hop.has_tag_name(kind))
                .filter_map(|hop| number(hop, "dev"))
        };
        let mut nics =
            indexes("net").map(|net| nets.get(&net).cloned().unwrap_or(format!("net{net}")));
        let gpus = indexes("gpu").filter_map(|index| gpus.get(usize::try_from(index).ok()?));
        Channel {
            nic_in: nics.next(),
            gpus: gpus.map(|gpu| gpu.name.clone()).collect(),
            nic_out: nics.next(),
        }
    };
    let channels: Vec<Channel> =
        graph.children().filter(|child| child.has_tag_name("channel")).map(channel).collect();
    Some(Graph {
        algorithm: match number(graph, "id")? {
            _ if channels.is_empty() => return None,
            0 => "ring",
            1 => "tree",
            3 => "nvls",
            _ => "collnet",
        },
        gigabytes_within: graph.attribute("speedintra")?.parse().ok()?,
        gigabytes_between: graph.attribute("speedinter")?.parse().ok()?,
        path_within: graph.attribute("typeintra")?.to_owned(),
        path_between: graph.attribute("typeinter")?.to_owned(),
        channels,
    })
}

fn ranks(log: &str, gpus: &[GpuEntry], nets: &BTreeMap<u64, String>) -> Vec<Rank> {
    let paths = log::paths(log);
    // NCCL reads a bus id's digits as one number.
    let end = |gpu: &GpuEntry| {
        End::Gpu(
            u64::from_str_radix(&gpu.gpu.bus_id.to_string().replace([':', '.'], ""), 16)
                .unwrap_or(0),
        )
    };
    let rank = |gpu: &GpuEntry| {
        let route = |to: End, name: &String| {
            // A GPU's line is cut at 1,024 bytes; the other end's has the way back.
            let (path, gigabytes) =
                paths.get(&(end(gpu), to)).or(paths.get(&(to, end(gpu))))?.clone();
            Some(Route { to: name.clone(), path, gigabytes })
        };
        let others = gpus.iter().filter(|other| other.name != gpu.name);
        let to_nics: Vec<Route> =
            nets.iter().filter_map(|(&net, name)| route(End::Net(net), name)).collect();
        let nearness = |route: &Route| PATH_TYPES.iter().position(|&name| name == route.path);
        let compare = |a: &&Route, b: &&Route| {
            b.gigabytes.total_cmp(&a.gigabytes).then(nearness(a).cmp(&nearness(b)))
        };
        let best = to_nics.iter().min_by(compare);
        Rank {
            name: gpu.name.clone(),
            bus_id: gpu.gpu.bus_id,
            nics: to_nics
                .iter()
                .filter(|route| best.is_some_and(|best| compare(route, &best).is_eq()))
                .cloned()
                .collect(),
            to_gpus: others.filter_map(|other| route(end(other), &other.name)).collect(),
            to_nics,
        }
    };
    gpus.iter().map(rank).collect()
}
