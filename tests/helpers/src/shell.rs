//! Running programs as a user would.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

/// Only a hang takes this long, even under emulation.
const PATIENCE: Duration = Duration::from_secs(360);

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}

/// Keeps this test, and all that it starts, on the guest's first CPU. On a busy host,
/// thousands of FUSE requests take far longer between two emulated CPUs than on one.
pub fn stay_on_one_cpu() {
    let mut first = CpuSet::new();
    first.set(0).unwrap();
    sched_setaffinity(Pid::from_raw(0), &first).unwrap();
}

/// Whether a process exists and is no zombie.
pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Runs a bash script to its end. It stops at the first command that fails.
#[track_caller]
pub fn sh(script: &str) -> Ran {
    Running::start(script).finish()
}

/// The standard output of a command that succeeds with nothing denied.
#[track_caller]
pub fn quietly(script: &str) -> String {
    let ran = sh(script).ends(0, &[]);
    assert_eq!(ran.stderr, "", "{script}");
    ran.stdout
}

/// A script in a process group of its own, as a terminal's job is.
pub struct Running {
    script: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Starts a bash script. Use `exec` in it for signals to reach the program itself.
    pub fn start(script: &str) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).process_group(0).stdin(Stdio::null());
        bash.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
            .env_remove("GPUGATE_LOG");
        let child =
            bash.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { script: script.to_owned(), child, stdout, stderr }
    }

    /// The script's process.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn output(&self) -> [String; 2] {
        [&self.stdout, &self.stderr]
            .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned())
    }

    /// Waits until it has printed `text` on either stream, and gives its standard output so far.
    #[track_caller]
    pub fn await_output(&mut self, text: &str) -> String {
        wait_until(&format!("`{}` prints {text:?}", self.script), || {
            let ended = self.child.try_wait().unwrap().is_some();
            let output = self.output().concat();
            assert!(!ended || output.contains(text), "`{}` ended with:\n{output}", self.script);
            output.contains(text)
        });
        let [stdout, _] = self.output();
        stdout
    }

    /// Signals the script's process alone.
    pub fn signal(&self, signal: &str) {
        kill(self.pid(), signal.parse::<Signal>().unwrap()).unwrap();
    }

    /// Signals its whole group, as Ctrl-C does.
    pub fn signal_group(&self, signal: &str) {
        killpg(self.pid(), signal.parse::<Signal>().unwrap()).unwrap();
    }

    /// Signals the script's process, and waits for its end.
    pub fn signal_and_wait(self, signal: &str) {
        self.signal(signal);
        self.finish();
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        wait_until(&format!("`{}` ends", self.script), || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let [stdout, stderr] = self.output();
        Ran {
            script: self.script.clone(),
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout,
            stderr,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal_group("SIGKILL");
            let _ = self.child.wait();
        }
    }
}

/// How a script ended.
#[derive(Debug)]
pub struct Ran {
    script: String,
    /// Its exit status, or minus the signal that killed it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Ran {
    /// Asserts success, and gives the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.ends(0, &[]).stdout
    }

    /// Asserts the status, and that standard error holds each of `phrases`.
    #[track_caller]
    pub fn ends(self, status: i32, phrases: &[&str]) -> Self {
        let Self { script, stdout, stderr, .. } = &self;
        let as_expected =
            self.status == status && phrases.iter().all(|phrase| stderr.contains(phrase));
        assert!(
            as_expected,
            "`{script}` should end with {status} and {phrases:?}, but gave {}:\n{stdout}{stderr}",
            self.status
        );
        self
    }
}
