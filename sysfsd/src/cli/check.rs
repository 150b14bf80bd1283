//! `sysfsd check`: the machine's findings, and on `/sys` those of this container.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use topology::survey::Survey;
use topology::{Finding, Machine, Selection, Severity};

use crate::report;

const ENOUGH_MEMLOCK: u64 = 1 << 30;
const ENOUGH_SHM: u64 = 256 << 20;

#[derive(Serialize)]
struct Report<'a> {
    findings: &'a [Finding],
    assumed: &'a [String],
}

pub(super) fn check(
    mut machine: Machine,
    is_own_sys: bool,
    is_narrowed: bool,
    json: bool,
    strict: bool,
) -> Result<u8> {
    let mut survey = Survey::of(&machine.snapshot, false);
    let mut findings = Vec::new();
    if is_own_sys && !is_narrowed {
        let (absent, finding) = without_nodes(&survey);
        findings.extend(finding);
        machine.snapshot = machine.snapshot.select(&Selection::default().without(absent))?;
        survey = Survey::of(&machine.snapshot, false);
    }
    if is_own_sys {
        findings.extend(limits(&survey));
    }
    findings.extend(machine.check(&survey));
    allow_for_topo_file(&mut findings, &survey);
    findings.sort_by_key(|finding| finding.severity);

    report::print(&match json {
        true => report::json(&Report { findings: &findings, assumed: &survey.assumed })?,
        false => report::findings::check(&findings, &survey),
    })?;
    let fails_from = if strict { Severity::Warning } else { Severity::Error };
    Ok(u8::from(findings.iter().any(|finding| finding.severity <= fails_from)))
}

/// A vendor's `NCCL_TOPO_FILE` is there to correct where devices seem to sit, and NCCL silently
/// ignores one that does not fit.
pub(super) fn allow_for_topo_file(findings: &mut Vec<Finding>, survey: &Survey) {
    const CORRECTED: [&str; 7] = [
        "long-domain",
        "nic-behind-cpu",
        "no-link-speed",
        "no-numa-node",
        "no-switch-links",
        "numa-mixed",
        "numa-unknown",
    ];
    let Some(file) = std::env::var_os("NCCL_TOPO_FILE").filter(|file| !file.is_empty()) else {
        return;
    };
    let ids = |survey: &Survey| {
        let gpus = survey.gpus.iter().map(|gpu| gpu.gpu.bus_id);
        gpus.chain(survey.nics.iter().filter_map(|nic| nic.bus_id)).collect::<BTreeSet<_>>()
    };
    let (cause, cure) = match topology::load(Path::new(&file), &Selection::default()) {
        Ok(theirs) => {
            let theirs = ids(&Survey::of(&theirs.snapshot, false));
            if theirs.is_empty() {
                return;
            }
            if !theirs.is_disjoint(&ids(survey)) {
                for finding in
                    findings.iter_mut().filter(|finding| CORRECTED.contains(&finding.code))
                {
                    finding.severity = Severity::Note;
                    finding.cure = "NCCL_TOPO_FILE is set, and may correct this; `sysfsd nccl` shows whether it does".into();
                }
                return;
            }
            (
                "NCCL_TOPO_FILE names none of this machine's GPUs and NICs, so it changes nothing"
                    .to_owned(),
                "use the file for this type of machine",
            )
        }
        Err(error) => (
            format!("NCCL_TOPO_FILE cannot be used: {error}"),
            "correct the file, or unset the variable",
        ),
    };
    findings
        .extend(Finding::new(Severity::Warning, "topo-file", cause, cure).about([file.display()]));
}

/// An ordinary container's `/sys` lists all the host's devices; its `/dev` tells which are its own.
fn without_nodes(survey: &Survey) -> (Vec<String>, Option<Finding>) {
    let lacks = |node: String| !Path::new("/dev").join(node).exists();
    let gpus = survey.gpus.iter().filter(|gpu| gpu.is_nvidia());
    let gpus =
        gpus.filter(|gpu| gpu.gpu.minor.is_some_and(|minor| lacks(format!("nvidia{}", minor.0))));
    let mut absent: Vec<String> = gpus.map(|gpu| gpu.name.clone()).collect();
    // The driver makes its nodes on first use, so having none says nothing.
    if absent.len() == survey.gpus.len() {
        absent.clear();
    }
    let nics = survey
        .nics
        .iter()
        .filter(|nic| nic.uverbs.as_ref().is_none_or(|node| lacks(format!("infiniband/{node}"))));
    absent.extend(nics.map(|nic| nic.name.clone()));
    let finding = Finding::new(
        Severity::Note,
        "no-device-node",
        "/sys lists these, but /dev has no node for them, so NCCL cannot use them; the other checks leave them out",
        "if they are meant to be here, pass their nodes into the container (--device, or a device plugin), and load ib_uverbs",
    );
    (absent.clone(), finding.about(absent))
}

fn limits(survey: &Survey) -> impl Iterator<Item = Finding> {
    // The kernel asks for this in the first user namespace, whose ids all map to themselves.
    let is_first_namespace =
        std::fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
    let may_lock_all = is_first_namespace
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    let memlock = getrlimit(Resource::RLIMIT_MEMLOCK).ok().map(|limits| limits.0);
    let memlock =
        memlock.filter(|&bytes| bytes < ENOUGH_MEMLOCK && !may_lock_all && !survey.nics.is_empty());
    let shm = statvfs("/dev/shm").ok().map(|shm| shm.blocks() * shm.fragment_size());
    let shm = shm.filter(|&bytes| bytes > 0 && bytes < ENOUGH_SHM && survey.gpus.len() > 1);
    [
        Finding::new(
            Severity::Warning,
            "memlock",
            "little memory may be locked, so NCCL will fail with `Cannot allocate memory` once it has registered that much with a NIC",
            "start the container with --ulimit memlock=-1 or with CAP_IPC_LOCK",
        )
        .about(memlock.map(|bytes| format!("ulimit -l {}", bytes >> 10))),
        Finding::new(
            Severity::Warning,
            "small-shm",
            "NCCL's ranks share buffers there, and fail with a bus error or `No space left on device` once it is full",
            "start the container with --shm-size=1g, or mount an emptyDir of medium Memory on it",
        )
        .about(shm.map(|bytes| format!("/dev/shm ({} MiB)", bytes >> 20))),
    ]
    .into_iter()
    .flatten()
}
