//! A record's file and its name both reach the disk before the call returns, as strace shows.

use std::env;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use service::records::{Record, Records};

/// Names the state directory to the copy of this test that runs under strace.
const TRACED: &str = "GPUGATE_TRACED_DIR";

#[derive(Serialize, Deserialize)]
struct Empty {}

impl Record for Empty {
    const FORMAT: &str = "gpugate-test";
    const VERSION: u32 = 1;
}

/// A line of strace's as a call and its last path, such as `rename ./state/job.json`.
fn step(line: &str, root: &str) -> Option<String> {
    let call = line.split_whitespace().nth(1)?.split('(').next()?;
    let call = call.trim_end_matches('2').trim_end_matches("at");
    let path = line.strip_suffix("= 0")?.rsplit_once(root)?.1.split(['"', '>']).next()?;
    let path = if path.contains("/.gpugate") { "/TEMPORARY" } else { path };
    Some(format!("{call} .{path}"))
}

#[test]
fn each_change_to_a_directory_of_records_is_followed_by_its_sync() {
    if let Some(dir) = env::var_os(TRACED) {
        let records = Records::open(Path::new(&dir).join("state/leases")).unwrap();
        let name = "job".parse().unwrap();
        records.save(&name, &Empty {}).unwrap();
        records.remove(&name).unwrap();
        return records.remove(&name).unwrap();
    }

    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    let log = root.join("trace");
    let mut strace = Command::new("strace");
    strace.args(["-f", "-y", "-e", "trace=/^(fsync|mkdir|rename|unlink)", "-o"]).arg(&log);
    let output = strace.arg(env::current_exe().unwrap()).env(TRACED, &root).output();
    let output = output.expect("this test needs strace");
    assert!(output.status.success(), "{output:?}");

    let log = std::fs::read_to_string(log).unwrap();
    let steps: Vec<_> = log.lines().filter_map(|line| step(line, root.to_str().unwrap())).collect();
    let expected = [
        "mkdir ./state",
        "mkdir ./state/leases",
        "fsync ./state",
        "fsync .",
        "fsync ./TEMPORARY",
        "rename ./state/leases/job.json",
        "fsync ./state/leases",
        "unlink ./state/leases/job.json",
        "fsync ./state/leases",
    ];
    assert_eq!(steps, expected, "{log}");
}
