//! The text of `nccl`.

use nccl::{Channel, Graph, Outcome, Rank};
use topology::{Finding, Severity};

use super::{Page, count};

pub(crate) fn describe(outcome: &Outcome, findings: &[Finding], assumed: &[String]) -> String {
    let mut page = Page::default();
    let network = outcome
        .network
        .as_ref()
        .map(|name| format!(", over the {name} transport"))
        .unwrap_or_default();
    let (nodes, gpus) = (count(outcome.nodes as usize, "node"), count(outcome.gpus.len(), "GPU"));
    page.line(&format!("NCCL {} on {nodes} of {gpus}{network}", outcome.version));
    outcome.settings.iter().for_each(|(name, value)| page.line(&format!("  {name}={value}")));

    let ring = outcome.graphs.first().and_then(|rings| rings.channels.first());
    let names = outcome.gpus.iter().map(|gpu| gpu.name.as_str());
    let apart: Vec<&str> = names
        .filter(|&name| ring.is_some_and(|ring| !ring.gpus.iter().any(|gpu| gpu == name)))
        .collect();
    if !apart.is_empty() {
        page.gap();
        page.paragraph("", &format!(
            "NCCL reaches {} over the network, as it finds no faster way within the node. The channels below are those of the other GPUs.",
            apart.join(" ")
        ));
    }
    outcome.graphs.iter().for_each(|graph| page.graph(graph));
    if outcome.gpus.iter().any(|gpu| !gpu.nics.is_empty()) {
        page.gap();
        page.line("Each GPU's NIC");
        page.table("  ", &outcome.gpus.iter().filter_map(nic_row).collect::<Vec<_>>());
    }
    page.gap();
    outcome.warnings.iter().for_each(|warning| page.paragraph("NCCL warns: ", warning));
    findings
        .iter()
        .filter(|finding| finding.severity != Severity::Note)
        .for_each(|finding| page.finding(finding));
    page.assumed(assumed);
    page.0.trim_end().to_owned() + "\n"
}

fn nic_row(gpu: &Rank) -> Option<Vec<String>> {
    let best = gpu.nics.first()?;
    let meaning = match best.path.as_str() {
        "PIX" => "one PCIe switch",
        "PXB" => "several PCIe switches",
        "P2C" => "NVLink-C2C to the CPU, then PCIe",
        "PXN" => "NVLink to another GPU, then its NIC",
        "PHB" => "through the CPU",
        "SYS" => "across the sockets",
        _ => "",
    };
    let names = gpu.nics.iter().map(|route| route.to.as_str()).collect::<Vec<_>>().join(" ");
    Some(vec![
        gpu.name.clone(),
        gpu.bus_id.to_string(),
        names,
        format!("{} GB/s", best.gigabytes),
        format!("{} ({meaning})", best.path),
    ])
}

impl Page {
    fn graph(&mut self, graph: &Graph) {
        let title = match graph.algorithm {
            "ring" => "Rings",
            "tree" => "Trees",
            "nvls" => "NVLS (sums in the NVSwitch)",
            other => other,
        };
        let channels = graph.channels.len();
        let is_networked = graph.channels.iter().any(|channel| channel.nic_in.is_some());
        let each = if is_networked { graph.gigabytes_between } else { graph.gigabytes_within };
        let total = (each * channels as f64 * 10.0).round() / 10.0;
        let between = if is_networked {
            format!(", {} to the NICs", graph.path_between)
        } else {
            String::new()
        };
        self.gap();
        self.line(&format!(
            "{title}: {} of {each} GB/s, {total} GB/s in all; {} between GPUs{between}",
            count(channels, "channel"),
            graph.path_within
        ));

        // NCCL repeats channels; each is listed once, with all its numbers.
        let mut distinct: Vec<(Vec<String>, &Channel)> = Vec::new();
        for (number, channel) in graph.channels.iter().enumerate() {
            match distinct.iter_mut().find(|seen| seen.1 == channel) {
                Some(seen) => seen.0.push(number.to_string()),
                None => distinct.push((vec![number.to_string()], channel)),
            }
        }
        let row = |(numbers, channel): &(Vec<String>, &Channel)| {
            let numbers = match &numbers[..] {
                [first, second, _, .., last] => format!("{first},{second}..{last}"),
                few => few.join(","),
            };
            let hops =
                [channel.nic_in.clone(), Some(channel.gpus.join(" ")), channel.nic_out.clone()];
            vec![numbers, hops.into_iter().flatten().collect::<Vec<_>>().join(" > ")]
        };
        self.table("  ", &distinct.iter().map(row).collect::<Vec<_>>());
    }
}
