//! The doctor's last check: a real container, on a lease of its own. Its image is this host's libc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result, ensure};
use launch::procfs::Task;
use serde_json::json;
use service::config::Config;
use service::control::cused::{LeaseRequest, WANTS_FLAG, ask};
use topology::Snapshot;

use crate::families::Diagnosis;

const LIBC: &str = "libc.so.6";
/// The other parts of glibc that NVIDIA's programs need.
const PARTS: [&str; 4] = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
/// Where the hook puts it.
const NVIDIA_SMI: &str = "/usr/bin/nvidia-smi";

pub(super) fn try_one(config: &Config, host: &Snapshot, report: &mut Diagnosis) {
    let gpu = host.gpus().iter().find_map(|gpu| Some(format!("gpugate.io/gpu={}", gpu.minor?.0)));
    let has_program = config.cused.nvidia_dirs.iter().any(|dir| dir.join("nvidia-smi").exists());
    // The C library is a program too, which prints its version.
    let command =
        if gpu.is_some() && has_program { &[NVIDIA_SMI, "-L"][..] } else { &["/libc/libc.so.6"] };
    let nic = host.verbs_devices().into_iter().find_map(|nic| nic.ibdev);
    let devices =
        Vec::from_iter(gpu.into_iter().chain(nic.map(|it| format!("gpugate.io/nic={it}"))));
    let is_installed = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    match ["runc", "crun"].into_iter().find(is_installed) {
        _ if devices.is_empty() => {}
        None => report.want("a container", false, "neither runc nor crun is on the PATH"),
        Some(runtime) => {
            let what = format!("a container under {runtime}, with {}", devices.join(" and "));
            report.need(&what, run(config, runtime, &devices, command));
        }
    }
}

/// Copies this process's loader, as `ld.so`, and its C library into `dir`.
fn copy_libc(dir: &Path) -> Result<()> {
    let maps = Task(process::id().cast_signed()).text("maps");
    let find = |start: &str| {
        let mut files =
            maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
        let is_it = |file: &PathBuf| {
            file.file_name().is_some_and(|it| it.to_string_lossy().starts_with(start))
        };
        files.find(is_it).with_context(|| format!("cused is not linked with {start}"))
    };
    let libc = find(LIBC)?;
    fs::create_dir_all(dir)?;
    fs::copy(find("ld-linux")?, dir.join("ld.so"))?;
    for name in PARTS.into_iter().chain([LIBC]).filter(|name| libc.with_file_name(name).exists()) {
        fs::copy(libc.with_file_name(name), dir.join(name))?;
    }
    Ok(())
}

/// The lease ends with this process.
fn run(config: &Config, runtime: &str, devices: &[String], command: &[&str]) -> Result<()> {
    // Programs can run from the state directory, as they may not from /tmp or /run.
    let bundle = tempfile::Builder::new().prefix("doctor").tempdir_in(&config.state_dir)?;
    copy_libc(&bundle.path().join("root/libc"))?;
    let hooks = devices.iter().map(|device| json!({ "args": ["cused", WANTS_FLAG, device] }));
    let mount = |kind, path| json!({ "type": kind, "source": kind, "destination": path });
    let spec = json!({
        "ociVersion": "1.0.2",
        "root": { "path": "root" },
        "process": {
            "args": ([&["/libc/ld.so", "--library-path", "/libc"], command].concat()),
            "cwd": "/", "user": { "uid": 0, "gid": 0 }, "capabilities": {}, "noNewPrivileges": true,
        },
        "mounts": [mount("proc", "/proc"), mount("tmpfs", "/dev"), mount("sysfs", "/sys")],
        "hooks": { "createRuntime": Vec::from_iter(hooks) },
        "linux": {
            "namespaces": (["ipc", "mount", "pid"].map(|kind| json!({ "type": kind }))),
            "resources": { "devices": [{ "allow": false, "access": "rwm" }] },
        },
    });
    fs::write(bundle.path().join("config.json"), spec.to_string())?;
    let owner_pid = process::id().cast_signed();
    let prepare = LeaseRequest::Prepare { bundle: bundle.path().to_owned(), owner_pid };
    ask::<()>(config, &prepare)?;

    let mut run = Command::new(runtime);
    run.args(["run", "--bundle"]).arg(bundle.path()).arg(format!("gpugate-doctor-{owner_pid}"));
    let output = run.stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{}; `journalctl -u cused` may say more", said.trim());
    Ok(())
}
