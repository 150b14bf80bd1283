//! `sysfsd nccl`: real NCCL, with each node's view as its `/sys`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use nccl::{NcclRun, Node, Outcome, Review, Settings};
use topology::survey::Survey;
use topology::{Finding, Machine, Severity, Tree};

use super::source::{self, Changes};
use super::{check, nccl_job};
use crate::fs::View;
use crate::report;
use crate::report::comparison::SavedRun;
use crate::report::graphs::Report;
use crate::report::svg::Overlay;

/// Two NVL72 racks.
const MAX_NODES: u32 = 36;
const GATE: &str = "As a gate (exits with 1 if it fails)";

#[derive(Args)]
pub(super) struct Options {
    /// A libnccl.so.2 or libnccl_static.a, or a directory that holds one; by default, the active
    /// environment's
    #[arg(long, value_name = "PATH", env = "GPUGATE_NCCL")]
    nccl: Option<PathBuf>,
    /// How many nodes take part; the last SOURCE is repeated [default: one for each SOURCE, and at
    /// least 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u32>,
    /// Join each N nodes in a row by NVLink, whatever the sources say; 1 joins none
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_NODES)))]
    nvlink_domain: Option<u32>,
    /// List what has changed since the run whose --json is in this file
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Draw the machine with its rings
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write NCCL's dump of the topology
    #[arg(long, value_name = "FILE", env = "NCCL_TOPO_DUMP_FILE")]
    topo_out: Option<PathBuf>,
    /// Write NCCL's dump of its rings and trees
    #[arg(long, value_name = "FILE", env = "NCCL_GRAPH_DUMP_FILE")]
    graph_out: Option<PathBuf>,
    /// Write NCCL's log. NCCL_DEBUG=INFO prints it to standard error
    #[arg(long, value_name = "FILE", env = "NCCL_DEBUG_FILE")]
    log: Option<PathBuf>,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..1_000_000))]
    timeout: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Fail for any error or warning, NCCL's own included
    #[arg(long, help_heading = GATE)]
    strict: bool,
    /// Fail if the rings carry fewer gigabytes a second than this
    #[arg(long, value_name = "GBPS", value_parser = parse_bandwidth, help_heading = GATE)]
    min_bandwidth: Option<f64>,
}

fn parse_bandwidth(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("write a number of GB/s, such as 380")
}

/// A SOURCE, loaded. Several nodes may be copies of it.
struct Member<'a> {
    source: &'a Path,
    survey: Survey,
    review: Review,
    /// The view, unless it is served over FUSE.
    tree: Option<Tree>,
}

fn load<'a>(
    source: &'a Path,
    changes: &Changes,
    settings: &Settings,
) -> Result<(Member<'a>, Machine)> {
    let mut machine = changes.examine(source)?;
    check::heed_merge_vfs(settings, &mut machine);
    let survey = Survey::of(&machine.snapshot, false);
    Node::new(&survey).with_context(|| source.display().to_string())?;
    let review = settings.review(&machine.snapshot, &survey, |it| machine.check_as_served(it));
    Ok((Member { source, survey, review, tree: None }, machine))
}

pub(super) fn run(sources: &[PathBuf], changes: &Changes, options: &Options) -> Result<u8> {
    let count = options.nodes.map_or(sources.len().max(2), |nodes| nodes as usize);
    ensure!(count <= MAX_NODES as usize, "{count} SOURCEs are past the limit of {MAX_NODES} nodes");
    ensure!(sources.len() <= count, "--nodes {count} is fewer than the {} SOURCEs", sources.len());
    ensure!(
        changes.with.is_empty() || sources.len() == 1,
        "--with is about one machine, so it takes one SOURCE"
    );
    let earlier = options.compare.as_deref().map(SavedRun::read).transpose()?;
    let settings = check::read_settings(sources.iter().any(|it| source::is_own_sys(it)));

    let (mut members, mut machines) = (Vec::<Member<'_>>::new(), Vec::new());
    for source in sources {
        if members.iter().all(|member| member.source != source) {
            let (member, machine) = load(source, changes, &settings)?;
            members.push(member);
            machines.push(machine);
        }
    }
    let library = nccl::find(options.nccl.as_deref())?;
    let program = nccl::link(&library)?;

    // One mount can serve only nodes that are alike.
    let is_mounted = machines.len() == 1 && nccl_job::may_use_fuse();
    let fuse = machines.pop_if(|_| is_mounted).map(|it| View::new(it).connect()).transpose()?;
    for (member, machine) in members.iter_mut().zip(machines) {
        source::log_warnings(&machine);
        member.tree = Some(Tree::render(machine.snapshot));
    }
    let member_of = |node: usize| {
        let source = &sources[node.min(sources.len() - 1)];
        members.iter().find(|member| member.source == source)
    };
    let cluster = Vec::from_iter((0..count).filter_map(member_of));
    let run = NcclRun::of_cluster(&nodes(&cluster, options)?, settings, options.timeout)?;
    let status = nccl_job::run(&run, &program, fuse)?;
    write_files(&run, options)?;
    if status > 128 {
        return Ok(status);
    }
    let outcome = run.outcome(status).inspect_err(|_| {
        let findings = members.iter().flat_map(|member| &member.review.findings);
        findings.for_each(|finding| tracing::warn!("{}: {}", finding.code, finding.cause));
    })?;

    let names = Vec::from_iter(cluster.iter().map(|member| member.source.display().to_string()));
    let findings = findings(&outcome, &members, &names);
    let mut assumed = Vec::new();
    for clause in members.iter().flat_map(|member| &member.survey.assumed).chain(&run.assumed) {
        assumed.extend((!assumed.contains(clause)).then(|| clause.clone()));
    }
    let shown = cluster[outcome.node];
    let mut report = Report {
        applied_settings: &shown.review.settings,
        findings: &findings,
        assumed: &assumed,
        ..Report::new(&library, names, &outcome)
    };
    if let Some((earlier, file)) = earlier.zip(options.compare.as_ref()) {
        report.comparison = Some(earlier.compare(file, &SavedRun::parse(&report::json(&report)?)?));
    }
    if let Some(file) = &options.svg {
        draw(file, shown, &outcome)?;
    }
    report::print(&if options.json {
        report::json(&report)?
    } else {
        report::graphs::describe(&report)
    })?;
    gate(&outcome, &findings, options).map(|()| 0)
}

fn nodes<'a>(cluster: &[&'a Member<'_>], options: &Options) -> Result<Vec<Node<'a>>> {
    let node = |(member, index): (&&'a Member<'_>, u32)| {
        let mut node = Node::new(&member.survey)?;
        node.tree = member.tree.as_ref();
        if let Some(size) = options.nvlink_domain {
            ensure!(
                size == 1 || member.survey.gpus.iter().all(|gpu| gpu.gpu.nvlinks_to(None) > 0),
                "{}: --nvlink-domain needs GPUs whose NVLinks lead to NVSwitches",
                member.source.display()
            );
            node.clique = (size > 1).then_some(index / size);
        }
        Ok(node)
    };
    cluster.iter().zip(0..).map(node).collect()
}

/// A run that failed may still have left what explains it.
fn write_files(run: &NcclRun, options: &Options) -> Result<()> {
    let log = run.log();
    let is_verbose = std::env::var("NCCL_DEBUG")
        .is_ok_and(|level| ["INFO", "TRACE"].contains(&level.to_uppercase().as_str()));
    if is_verbose && options.log.is_none() {
        log.lines().for_each(|line| tracing::info!("{line}"));
    }
    let files = [
        (&options.topo_out, run.topology()),
        (&options.graph_out, run.graph()),
        (&options.log, Some(log)),
    ];
    let mut files = files.into_iter().filter_map(|(file, text)| file.as_ref().zip(text));
    files.try_for_each(|(file, text)| report::write(file, &text))
}

/// The run's findings, and then each source's. Among several sources, a subject names its own.
fn findings(outcome: &Outcome, members: &[Member<'_>], names: &[String]) -> Vec<Finding> {
    let mut all = outcome.findings(names);
    for Member { source, survey, review, .. } in members {
        let too_old = nccl::check_version(&outcome.version, survey);
        for mut finding in too_old.into_iter().chain(review.findings.iter().cloned()) {
            if members.len() > 1 {
                let source = source.display();
                finding.subjects = match finding.subjects.is_empty() {
                    true => vec![source.to_string()],
                    false => {
                        finding.subjects.iter().map(|it| format!("{it} in {source}")).collect()
                    }
                };
            }
            match all.iter_mut().find(|it| it.cause == finding.cause && it.cure == finding.cure) {
                Some(same) => same.subjects.extend(finding.subjects),
                None => all.push(finding),
            }
        }
    }
    all.sort_by_key(|finding| finding.severity);
    all
}

fn draw(file: &Path, member: &Member<'_>, outcome: &Outcome) -> Result<()> {
    let rings = outcome.graphs.iter().find(|graph| graph.algorithm == "ring");
    let rings = rings.map_or(&[][..], |rings| &rings.channels);
    let overlay = Overlay { findings: &member.review.findings, rings };
    let title = member.source.file_name().unwrap_or(member.source.as_os_str()).to_string_lossy();
    report::stream(file, |out| report::svg::draw(&title, &member.survey, overlay, out))
}

fn gate(outcome: &Outcome, findings: &[Finding], options: &Options) -> Result<()> {
    if let Some(least) = options.min_bandwidth {
        let total = outcome.ring_gigabytes;
        ensure!(total >= least, "--min-bandwidth: the rings carry {total} GB/s, less than {least}");
        ensure!(
            outcome.missing_stubs.is_empty(),
            "--min-bandwidth: the plan is in doubt, as a stub is missing"
        );
    }
    let faults = findings.iter().filter(|finding| finding.severity <= Severity::Warning);
    let own = (!outcome.warnings.is_empty()).then_some("NCCL's own warnings");
    let faults = Vec::from_iter(faults.map(|finding| finding.code).chain(own));
    ensure!(!options.strict || faults.is_empty(), "--strict: found {}", faults.join(", "));
    Ok(())
}
