//! Other programs' XML, made into a snapshot.

mod hwloc;
mod nccl;
pub(crate) mod xml;

use std::collections::BTreeMap;

use self::xml::Element;
use crate::error::{Result, bail};
use crate::model::catalog::PciId;
use crate::model::ids::BusId;
use crate::model::link::Link;
use crate::model::snapshot::Snapshot;
use crate::source::build::Builder;

const MAX_FUNCTIONS: usize = 16_384;
const MAX_NICS: usize = 2048;
const MAX_NODES: usize = 1024;

pub(crate) fn parse(text: &str) -> Result<Snapshot> {
    let screened = xml::plain_xml(text)?;
    let document = xml::parse(&screened)?;
    let root = Element(document.root_element());
    let what = match root.name() {
        "system" => return nccl::parse(root),
        "topology" => return hwloc::parse(root),
        "graphs" => {
            "an NCCL graph (NCCL_GRAPH_FILE), which holds the rings and trees found on a \
             machine; name the file from NCCL_TOPO_DUMP_FILE instead"
        }
        "algo" => "an MSCCL algorithm; name the file from NCCL_TOPO_DUMP_FILE instead",
        "topologydiff" => "a difference between two hwloc topologies; name one of them instead",
        "nvidia_smi_log" => {
            "nvidia-smi's report, which has no PCI tree; run `sysfsd capture` on that node"
        }
        "svg" => "a picture; `lstopo node.xml` writes a file that can be read",
        "html" | "HTML" => "a web page; download the raw file instead",
        other => bail!(
            "is not a machine: it is XML that starts with <{other}>, where NCCL's has <system> and hwloc's has <topology>"
        ),
    };
    bail!("is not a machine: it is {what}")
}

/// The functions that a file has named so far.
#[derive(Default)]
struct Seen<'a>(BTreeMap<BusId, Element<'a>>);

impl<'a> Seen<'a> {
    fn add(&mut self, id: BusId, element: Element<'a>) -> Result<()> {
        if let Some(first) = self.0.insert(id, element) {
            return Err(element.error(format!(
                "{id} appears twice, here and on line {}; no machine does that, so remove one of them",
                first.line()
            )));
        }
        if self.0.len() > MAX_FUNCTIONS {
            return Err(element
                .error(format!("the machine is past the limit of {MAX_FUNCTIONS} functions")));
        }
        Ok(())
    }
}

/// Refuses more than `most` of something, before any work is spent on them.
fn at_most<'a>(mut all: impl Iterator<Item = Element<'a>>, most: usize, what: &str) -> Result<()> {
    all.nth(most).map_or(Ok(()), |element| {
        Err(element.error(format!("the machine is past the limit of {most} {what}")))
    })
}

/// A port's rate where a file gives none: the part's best, or the best that its link can feed.
fn assume_rate(builder: &mut Builder, id: PciId, link: Option<Link>) -> u32 {
    let fed = |&gbps: &u32| link.is_none_or(|link| f64::from(gbps) <= 8.0 * link.gigabytes());
    let best = id.nic().map_or(100, |nic| nic.gbps);
    let slower = [400, 200, 100, 50, 25, 10].into_iter().filter(|&gbps| gbps < best);
    let gbps = std::iter::once(best).chain(slower).find(fed).unwrap_or(10);
    builder.facts.assume(format!("{} ports run at {gbps} Gb/s", id.name(0x02_0000)));
    gbps
}
