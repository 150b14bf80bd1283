//! One archive with all that a bug report needs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use service::control::cused::LeaseReply;
use topology::Snapshot;

/// A command's output, or why there is none.
fn output_of(line: &str) -> Vec<u8> {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap_or_default()).args(words).output();
    output.map_or_else(
        |error| format!("{line}: {error}\n").into(),
        |it| [it.stdout, it.stderr].concat(),
    )
}

pub(super) fn write(
    file: &Path,
    findings: &str,
    config: Option<&Path>,
    leases: Option<&[LeaseReply]>,
    host: Option<&Snapshot>,
) -> Result<()> {
    let mut versions = format!("cused {}\n", env!("CARGO_PKG_VERSION")).into_bytes();
    for file in ["/proc/version", "/proc/driver/nvidia/version", "/etc/os-release"] {
        versions.extend(fs::read(file).unwrap_or_default());
    }
    versions.extend(["runc --version", "crun --version"].map(output_of).concat());
    let snapshot = host.map(|host| host.to_yaml().unwrap_or_else(|error| format!("# {error}\n")));
    let files = [
        ("doctor.txt", Some(findings.into())),
        ("versions.txt", Some(versions)),
        ("config.yaml", config.and_then(|file| fs::read(file).ok())),
        ("leases.json", leases.map(serde_json::to_vec_pretty).transpose()?),
        ("snapshot.yaml", snapshot.map(String::into_bytes)),
        ("journal.txt", Some(output_of("journalctl --no-pager -n 5000 -u sysfsd -u cused"))),
        ("kernel.txt", Some(output_of("journalctl --no-pager -n 1000 --dmesg"))),
    ];
    Ok(topology::save_with(file, |out| {
        let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
        for (name, bytes) in files.iter().filter_map(|(name, bytes)| Some((name, bytes.as_ref()?)))
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(service::records::now());
            archive.append_data(&mut header, format!("gpugate-report/{name}"), &bytes[..])?;
        }
        archive.into_inner()?.finish().map(drop)
    })?)
}
