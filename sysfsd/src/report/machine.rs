//! The text of `show`, and the words that its picture shares.

use std::collections::{BTreeMap, BTreeSet};

use topology::survey::{Device, Nic, NumaNode, Path, Placement, Survey};

use super::{Page, Stream, count, table_lines};

pub(super) fn summary(survey: &Survey) -> String {
    let nodes = survey.nodes.iter().filter(|node| node.id.is_some()).count();
    let parts = [
        survey.product.clone(),
        survey.cpu.as_ref().map(ToString::to_string),
        Some(count(nodes, "NUMA node")),
        Some(count(survey.gpus.len(), "GPU")),
        Some(count(survey.nics.len(), "RDMA NIC")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A NUMA node's name, and a line about its CPUs and memory.
pub(super) fn node_title(node: &NumaNode) -> (String, String) {
    let memory = node.memory_gib.map(|gib| format!(", {gib} GiB")).unwrap_or_default();
    match node.id {
        Some(id) if node.cpus.is_empty() => (format!("NUMA node {id}"), "no CPUs".to_owned()),
        Some(id) => (format!("NUMA node {id}"), format!("CPUs {}{memory}", node.cpus)),
        None => ("No NUMA node".to_owned(), "these devices name none".to_owned()),
    }
}

pub(super) fn link(seat: &Placement) -> String {
    match (seat.link, seat.degraded_link) {
        (Some(link), Some(now)) => format!("{now} (of {link})"),
        (Some(link), None) => link.to_string(),
        (None, _) => "link unknown".to_owned(),
    }
}

pub(super) fn ports(nic: &Nic) -> String {
    let ports = nic.ports.iter().map(|port| match port.is_up() {
        true => format!("{} {} Gb/s", port.link_layer, port.gbps),
        false => format!("{} {}", port.link_layer, port.state),
    });
    ports.collect::<Vec<_>>().join(", ")
}

/// The terms in the matrix, with one for all `NV#`.
pub(super) fn legend(survey: &Survey) -> Vec<(String, Path)> {
    let paths = survey.gpus.iter().flat_map(|gpu| gpu.to_gpus.iter().chain(&gpu.to_nics));
    let mut distinct = BTreeSet::<&Path>::new();
    distinct.extend(paths.filter(|&&path| path != Path::Itself));
    let terms = distinct.into_iter().map(|&path| match path {
        Path::NvLink(_) => (Path::NvLink(1), "NV#".to_owned()),
        Path::Xgmi(_) => (Path::Xgmi(1), "XGMI#".to_owned()),
        _ => (path, path.to_string()),
    });
    terms.collect::<BTreeMap<_, _>>().into_iter().map(|(path, term)| (term, path)).collect()
}

pub(crate) fn describe(title: &str, survey: &Survey, out: &mut Stream<'_>) {
    let mut page = Page::default();
    page.line(&format!("{title}: {}", summary(survey)));
    let mut rows = Vec::new();
    for node in &survey.nodes {
        let (name, contents) = node_title(node);
        rows.extend([vec![], vec![format!("{name}: {contents}")]]);
        add_rows(&mut rows, survey, &node.devices, "");
    }
    let soft: Vec<&Nic> = survey.nics.iter().filter(|nic| nic.bus_id.is_none()).collect();
    if !soft.is_empty() {
        rows.extend([vec![], vec!["Not on PCI".to_owned()]]);
        rows.extend(soft.iter().map(|nic| vec![format!("   {}  {}", nic.name, ports(nic))]));
    }
    page.table("", &rows);
    page.mig_instances(survey);
    if !survey.gpus.is_empty() {
        page.gap();
        *out += &page.0;
        table_lines("", matrix(survey)).for_each(|line| *out += &line);
        page = Page("\n".to_owned());
        let terms =
            legend(survey).into_iter().map(|(term, path)| vec![term, path.meaning().into()]);
        page.table("  ", &Vec::from_iter(terms));
    }
    page.assumed(&survey.assumed);
    *out += &page.0;
}

fn add_rows(rows: &mut Vec<Vec<String>>, survey: &Survey, devices: &[Device], indent: &str) {
    for (index, device) in devices.iter().enumerate() {
        let (branch, stem) =
            if index + 1 == devices.len() { ("└─", "   ") } else { ("├─", "│  ") };
        let nics = survey.nics.iter().filter(|nic| nic.bus_id == Some(device.bus_id));
        rows.push(vec![
            format!("{indent}{branch} {}", device.bus_id),
            device.names.join(" "),
            device.seat.product.clone(),
            link(&device.seat),
            nics.map(ports).collect::<Vec<_>>().join(", "),
        ]);
        add_rows(rows, survey, &device.devices, &format!("{indent}{stem}"));
    }
}

impl Page {
    fn mig_instances(&mut self, survey: &Survey) {
        let mut rows = Vec::new();
        for gpu in &survey.gpus {
            let Some(instances) = &gpu.gpu.mig else { continue };
            let row =
                |profile: &str, uuid: &str| [&gpu.name, profile, uuid].map(str::to_owned).into();
            rows.extend(instances.iter().map(|it| row(&it.profile, &it.uuid)));
            rows.extend(instances.is_empty().then(|| row("none", "")));
        }
        if !rows.is_empty() {
            self.gap();
            self.line("MIG instances");
            self.table("   ", &rows);
        }
    }
}

/// nvidia-smi's matrix without its NIC columns, which its NIC rows repeat.
fn matrix(survey: &Survey) -> impl Iterator<Item = Vec<String>> + Clone {
    let gpus = &survey.gpus;
    let mut header = vec![String::new()];
    header.extend(gpus.iter().map(|gpu| gpu.name.clone()));
    header.extend(["NUMA", "CPUs"].map(str::to_owned));
    let node = |seat: Option<&Placement>| {
        seat.and_then(|seat| seat.numa_node).map_or("-".to_owned(), |node| node.to_string())
    };
    let of_gpus = gpus.iter().map(move |gpu| {
        let mut row = vec![gpu.name.clone()];
        row.extend(gpu.to_gpus.iter().map(Path::to_string));
        row.extend([node(Some(&gpu.seat)), gpu.cpus.clone().unwrap_or_default()]);
        row
    });
    let of_nics = survey.nics.iter().enumerate().map(move |(index, nic)| {
        let mut row = vec![nic.name.clone()];
        row.extend(gpus.iter().map(|gpu| gpu.to_nics[index].to_string()));
        let down = (!nic.is_up()).then(|| "(down)".to_owned());
        let through = nic.data_direct.map(|id| format!("(through {id})"));
        let notes = Vec::from_iter(down.into_iter().chain(through));
        row.extend([node(nic.seat.as_ref()), notes.join(" ")]);
        row
    });
    [header].into_iter().chain(of_gpus).chain(of_nics)
}
