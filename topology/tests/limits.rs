//! Small files that stand for machines which no memory would hold.

#![allow(clippy::unwrap_used)]

mod common;

use common::{all, file_with, refused, snapshot};
use topology::survey::Survey;

fn nccl(inside: &str) -> tempfile::NamedTempFile {
    file_with(format!("<system>{inside}</system>"))
}

#[test]
fn sets_of_cpus_cannot_be_repeated_without_end() {
    // Every other CPU, which has the longest list.
    let mask = vec!["55555555"; 256].join(",");
    let many_cpus = nccl(&format!("<cpu numaid='0' affinity='{mask}'/>"));
    refused(many_cpus, &all(), &["line 1", "lists of CPUs are past the limit of 128 MiB"]);

    let crowded = (0..1024).map(|node| match node {
        0 => "<cpu numaid='0' affinity='ffff'/>".to_owned(),
        _ => format!("<cpu numaid='{node}'/>"),
    });
    refused(nccl(&crowded.collect::<String>()), &all(), &["line 1", "limit of 8192 CPUs"]);
}

#[test]
fn a_machine_has_no_more_gpus_than_a_report_can_hold() {
    let gpu = |n| format!("  devices/pci0000:00/{n:04x}:00:00.0: {{class: '0x030200'}}\n");
    let gpus: String = (0..2049).map(gpu).collect();
    let text = format!("format: gpugate-snapshot\nversion: 2\nsys:\n{gpus}end: true\n");
    refused(file_with(text), &all(), &["has 2049 GPUs", "limit of 2048"]);
}

#[test]
fn yaml_that_is_too_long_or_too_deep_is_refused_in_our_own_words() {
    let description =
        |rest: String| file_with(format!("format: gpugate-description\nversion: 2\n{rest}"));
    let sockets = description(format!("sockets: [{}]", "{},".repeat(2_000_000)));
    refused(sockets, &all(), &["line 3", "limit of 200000 keys and values"]);
    for depth in [100, 100_000] {
        let switches = "[{kind: switch, pci: ".repeat(depth);
        let deep = description(format!("sockets: [{{pci: {switches}"));
        refused(deep, &all(), &["line 3", "nested too deep"]);
    }

    let attributes = "    a: b\n".repeat(2_000_000);
    let text = format!("format: gpugate-snapshot\nversion: 2\nsys:\n  d:\n{attributes}end: true\n");
    refused(file_with(text), &all(), &["limit of 2000000 lines"]);
}

#[test]
fn any_number_of_nvlinks_can_be_summed() {
    let text = "format: gpugate-snapshot\nversion: 2\nend: true\n\
        gpus: [{bus_id: '0000:00:00.0', nvlinks: [{count: 65535}]}]\n\
        sys: {'devices/pci0000:00/0000:00:00.0': {class: '0x030200'}}\n";
    let mut gpu = Survey::of(&snapshot(file_with(text), &all()), false).gpus.remove(0).gpu;
    gpu.nvlinks = gpu.nvlinks.map(|links| links.repeat(70_000));
    assert_eq!(gpu.nvlinks_to(None), u32::MAX);
}

#[test]
fn a_snapshot_that_could_not_be_read_back_is_not_written() {
    let name = "x".repeat(1 << 20);
    let text = format!(
        "<topology><object cpuset='1'><info name='DMIBoardName' value='{name}'/></object></topology>"
    );
    let error = snapshot(file_with(text), &all()).to_yaml().map(drop).unwrap_err().to_string();
    assert_eq!(error, "devices/virtual/dmi/id: board_name is past the limit of 1 MiB");
}
