//! The table, in Markdown, a row at a time.

use std::fs;

pub(crate) fn head() {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let models = cpus.lines().filter_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let models: Vec<&str> = models.map(|model| model.1).collect();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    println!("{} x {}, Linux {kernel}", models.len(), models.first().unwrap_or(&"CPU"));
    println!("| work | gpugate | peer | ratio | target |\n|---|---|---|---|---|");
}

pub(crate) fn seconds(time: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|unit| time >= unit.0).unwrap_or((1e-9, "ns"));
    format!("{:.*} {unit}", usize::from(time < 100.0 * size), time / size)
}

pub(crate) fn mebibytes(kibibytes: f64) -> String {
    format!("{:.1} MiB", kibibytes / 1024.0)
}

fn mark(is_met: bool) -> &'static str {
    if is_met { "" } else { ": **missed**" }
}

/// Ours and the peer's figure, and the most that their ratio may be.
pub(crate) fn ratio(
    work: &str,
    peer: &str,
    [ours, theirs]: [f64; 2],
    most: f64,
    show: fn(f64) -> String,
) {
    let spell = |it: f64| if it < 0.1 { format!("1/{:.0}", 1.0 / it) } else { format!("{it:.2}") };
    let (ratio, mark) = (spell(ours / theirs), mark(ours / theirs <= most));
    let (ours, theirs, most) = (show(ours), show(theirs), spell(most));
    let most =
        if most.contains('.') { most.trim_end_matches('0').trim_end_matches('.') } else { &most };
    println!("| {work} | {ours} | {peer}: {theirs} | {ratio} | {most}{mark} |");
}

/// A figure that has a limit, and no peer.
pub(crate) fn amount(work: &str, ours: f64, most: f64, show: fn(f64) -> String) {
    println!("| {work} | {} | | | {}{} |", show(ours), show(most), mark(ours <= most));
}
