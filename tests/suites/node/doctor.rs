//! `cused doctor` and `cused lease list` on a node that has the services.

use integration::{Running, sh, wait_until};

use crate::runtime::prepare;

#[test]
fn the_doctor_starts_a_container_and_misses_no_stopped_daemon_or_library() {
    prepare();
    let report = sh("cused doctor --bug-report /run/report.tar.gz").ok();
    assert!(
        report.contains("ok       a container under runc, with gpugate.io/gpu=0 and"),
        "{report}"
    );
    let packed = sh("cd /tmp; tar xf /run/report.tar.gz; mv gpugate-report report; cd report; grep -l 'cused.*lease' *; cat doctor.txt; sysfsd show snapshot.yaml").ok();
    assert!(
        packed.starts_with("journal.txt\n")
            && packed.contains("a container under")
            && packed.contains("4 GPUs"),
        "{packed}"
    );
    wait_until("its lease is gone", || sh("cused lease list --json").ok().trim() == "[]");

    let ran = sh("sed 's/^cused:/&\\n  nvidia_dirs: [\\/none]/' /etc/gpugate/config.yaml >/run/other.yaml
        trap 'systemctl start cused' EXIT; systemctl stop cused; cused doctor --config /run/other.yaml");
    let report = ran.ends(1, &[]).stdout;
    for failure in ["cused serve: cannot connect", "there is no libcuda.so.1 or libnvidia-ml.so.1"]
    {
        assert!(report.contains(&format!("FAILED   {failure}")), "{report}");
    }
}

#[test]
fn the_list_has_the_jobs_of_cused_run() {
    prepare();
    let mut job =
        Running::start("exec cused run --uverbs rxe1 -- sh -c 'echo ready; exec sleep 600'");
    job.await_output("ready");
    let list = sh("cused lease list").ok();
    let row = list.lines().find(|row| row.starts_with(&format!("(cused run, pid {})", job.pid())));
    assert!(row.is_some_and(|row| row.contains(" rxe1 ")), "{list}");
    job.signal_and_wait("SIGTERM");
}
