//! From a source to a command that sees it.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::scratch::Scratch;
use crate::table::{mebibytes, ratio, seconds};
use crate::timing::{medians, time_command};

fn run(scratch: &Scratch, source: &str, command: &[&str]) -> Command {
    let mut sysfsd = Command::new("sysfsd");
    sysfsd.current_dir(scratch.root()).args(["run", source, "--"]).args(command);
    sysfsd
}

pub(crate) fn start(scratch: &Scratch) -> Result<()> {
    scratch.sh("sysfsd run hgx-h100 -- umockdev-record --all >machine");
    let count = "sh -c 'ls /sys/bus/pci/devices /sys/class/infiniband'";
    ensure!(
        scratch.sh(&format!("umockdev-run -d machine -- {count}"))
            == scratch.sh(&format!("sysfsd run hgx-h100 -- {count}")),
        "umockdev shows another machine"
    );
    let mut theirs = Command::new("umockdev-run");
    // It writes the machine out as files, and so is at its best in memory.
    theirs.current_dir(scratch.root()).env("TMPDIR", scratch.root());
    theirs.args(["-d", "machine", "--", "true"]);
    let mut ours = run(scratch, "hgx-h100", &["true"]);
    let times = medians(21, [&mut || time_command(&mut ours), &mut || time_command(&mut theirs)])?;
    ratio("`sysfsd run hgx-h100 -- true`", "`umockdev-run`", times, 1.0 / 30.0, seconds);
    Ok(())
}

/// Each socket is one of an 8-GPU node's two.
fn description(sockets: usize) -> String {
    let rails = "{kind: switch, count: 4, pci: [{kind: gpu}, {kind: nic}]}";
    let socket = format!("- {{cores: 56, threads_per_core: 2, pci: [{rails}]}}\n");
    format!("format: gpugate-description\nversion: 2\nsockets:\n{}", socket.repeat(sockets))
}

pub(crate) fn scale(scratch: &Scratch) -> Result<()> {
    for (size, sockets) in [("usual", 2), ("large", 20)] {
        fs::write(scratch.at(&format!("{size}.description")), description(sockets))?;
        scratch.sh(&format!(
            "sysfsd capture {size}.description -o {size}.snapshot
             sysfsd run {size}.snapshot -- lstopo-no-graphics --of xml >{size}.xml"
        ));
    }
    let served = ["test", "-e", "/sys/class/infiniband/mlx5_7"];
    for (ending, what) in
        [("description", "a description"), ("snapshot", "a snapshot"), ("xml", "hwloc's XML")]
    {
        let sources = ["large", "usual"].map(|size| format!("{size}.{ending}"));
        let [mut large, mut usual] = sources.each_ref().map(|source| {
            let mut command = run(scratch, source, &served);
            move || time_command(&mut command)
        });
        let work = format!("80 GPUs and 1,120 cores from {what}");
        ratio(&work, "a tenth", medians(9, [&mut large, &mut usual])?, 12.0, seconds);
        let [large, usual] = sources.map(|source| {
            let peak = scratch
                .sh(&format!("command time -o peak -f %M sysfsd run {source} -- true; cat peak"));
            peak.trim().parse()
        });
        ratio("its peak memory", "a tenth", [large?, usual?], 12.0, mebibytes);
    }
    Ok(())
}
