//! rdma-core's own tests and vendors' libraries, through a lease. They boot the guest themselves,
//! as they first need packages that it has no network to fetch.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::process::Command;

use integration::sh;

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const LEASE: &str = "cused run --uverbs rxe0";

fn unpack(suite: &str, name: &str, packages: &str) -> String {
    sh(&format!("{HERE}/debian {suite} {name} {packages}")).ok().trim().to_owned()
}

/// Runs the commands in one boot, and gives what each printed on either stream.
fn in_guest(commands: &[String]) -> Vec<String> {
    let script: String = commands.iter().map(|one| format!("{one} 2>&1; printf '\\0'\n")).collect();
    let mut vm = Command::new(format!("{HERE}/vm"));
    let ran = vm.args(["--one-core", "--", "bash", "-c", &script]).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let outputs: Vec<String> =
        String::from_utf8_lossy(&ran.stdout).split_terminator('\0').map(Into::into).collect();
    assert_eq!(outputs.len(), commands.len(), "{outputs:?}");
    outputs
}

/// How each test ended, from `unittest -v`. A test's docstring may come between the two.
fn outcomes(output: &str) -> BTreeMap<&str, &str> {
    let (mut outcomes, mut test) = (BTreeMap::new(), None);
    for line in output.lines().take_while(|line| !line.starts_with("=====")) {
        if line.starts_with("test_") {
            test = line.split(['(', ')']).nth(1);
        }
        let end = line.rsplit(" ... ").next().unwrap();
        let found =
            ["ok", "skipped", "FAIL", "ERROR"].into_iter().find(|&one| end.starts_with(one));
        outcomes.extend(found.and_then(|found| Some((test.take()?, found))));
    }
    outcomes
}

#[test]
fn its_own_tests_end_as_on_the_bare_device() {
    // dpkg may be set to drop documentation, which is where they are.
    let package =
        unpack("$(. /etc/os-release; echo $VERSION_CODENAME)", "pyverbs", "python3-pyverbs");
    let tests = format!("{SCRATCH}/rdma-core/tests");
    sh(&format!(
        "rm -rf {tests}; mkdir -p {tests}; cd {tests}; cp {package}/usr/share/doc/rdma-core/tests/* .
         gunzip *.gz; rm test_mlx5* test_efa* test_cuda*; /usr/bin/python3 -m compileall -q ."
    ))
    .ok();
    // Without --gid, each test first queries all 1,024 GIDs, and then picks one at random.
    let run = format!(
        "env PYTHONPATH={tests}/.. /usr/bin/python3 {tests}/run_tests.py -v --dev rxe0 --gid 1"
    );
    // Run as root, some expect to be allowed raw queues, if only to learn that the NIC has none.
    let outputs = in_guest(&[run.clone(), format!("{LEASE} --caps verbs-raw -- {run}")]);

    let (bare, leased) = (outcomes(&outputs[0]), outcomes(&outputs[1]));
    assert!(outputs[0].contains(&format!("\nRan {} tests", bare.len())), "{}", outputs[0]);
    let passed = bare.values().filter(|&&end| end == "ok").count();
    println!("{passed} of {} pass on the bare device", bare.len());
    outputs
        .iter()
        .flat_map(|all| all.lines().find(|line| line.starts_with("Ran ")))
        .for_each(|line| println!("{line}"));
    assert!(passed >= 50, "{}", outputs[0]);
    let is_worse = |&(&test, &before): &(&&str, &&str)| match leased.get(test) {
        Some(&"ok") => false,
        Some(&"skipped") => before == "ok",
        Some(_) => ["ok", "skipped"].contains(&before),
        None => true,
    };
    let worse: Vec<_> = bare.iter().filter(is_worse).collect();
    assert!(worse.is_empty(), "{worse:?}\n{}", outputs[1]);
}

/// What a run of `vendor.c` did not get, and the requests that the log says were denied.
fn refusals(output: &str, last_step: &str) -> Vec<String> {
    assert!(output.lines().last().is_some_and(|line| line.starts_with(last_step)), "{output}");
    let shorten = |line: &str| match line.strip_prefix("cused: warning: denied ") {
        Some(denial) => denial.replace(" on /dev/infiniband/uverbs0: it needs the capability", ":"),
        None => line.to_owned(),
    };
    output.lines().filter(|line| !line.ends_with(": ok")).map(shorten).collect()
}

#[test]
fn what_libmlx5_and_libefa_do_for_nccl_needs_only_verbs() {
    let program = format!("{SCRATCH}/vendor");
    sh(&format!(
        "cc -Wall -Wextra -Werror -O1 {HERE}/verbs/vendor.c -o {program} -libverbs -lmlx5 -lefa"
    ))
    .ok();
    let packages = "libc6 libibverbs1 ibverbs-providers libnl-3-200 libnl-route-3-200";
    let newer = unpack("trixie", "rdma-core", packages) + "/usr/lib/x86_64-linux-gnu";
    let loaders = [String::new(), format!("{newer}/ld-linux-x86-64.so.2 --library-path {newer}")];

    // libmlx5 asks for DEVX whenever it opens a NIC, and does without.
    let (context, command) =
        ("GET_CONTEXT (DEVX): verbs-devx", "MLX5_IB_METHOD_DEVX_OTHER: verbs-devx");
    let raw = ["QP_CREATE (raw packet): verbs-raw", "raw packet queue: EPERM"];
    let no_devx = ["DEVX context: EPERM", "DEVX command: EPERM"];
    let no_traffic = ["CMD_ALLOC_PD: verbs", "protection domain: EPERM"];
    let cases: [(&str, &str, &str, Vec<&str>); 5] = [
        ("efa", "verbs", "free", vec![]),
        ("mlx5", "verbs", "DEVX command", [[context, command], raw, no_devx].concat()),
        ("mlx5", "verbs-raw", "DEVX command", [[context, command], no_devx].concat()),
        ("mlx5", "verbs-devx", "DEVX command", raw.to_vec()),
        ("mlx5", "verbs-query", "protection", [[context, command], no_traffic].concat()),
    ];
    let runs = || loaders.iter().flat_map(|loader| cases.iter().map(move |case| (loader, case)));
    let commands: Vec<String> = runs()
        .map(|(loader, (nic, caps, ..))| {
            format!(
                "{LEASE} --caps {caps} -- {HERE}/verbs/as-vendor {nic} {loader} {program} {nic}"
            )
        })
        .collect();
    for ((loader, (nic, caps, last_step, expected)), output) in runs().zip(in_guest(&commands)) {
        let (mut found, mut expected) = (refusals(&output, last_step), expected.clone());
        found.sort();
        expected.sort_unstable();
        assert_eq!(found, expected, "{nic} under {caps} {loader}:\n{output}");
    }
}
