//! runc or crun, with the command line that the engine gave.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use launch::process::before_exec;
use launch::procfs::Task;
use nix::sys::signal::SigSet;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::checkpoint::last_errors;

#[derive(Args)]
pub(crate) struct Runtime {
    #[arg(long)]
    pub(super) id: String,
    #[arg(long)]
    pub(super) bundle: PathBuf,
    #[arg(long)]
    pub(super) images: PathBuf,
    /// Where CRIU writes its log
    #[arg(long)]
    work: PathBuf,
    /// How many of the words stand before the runtime's command
    #[arg(long)]
    prefix: usize,
    /// The runtime and its arguments
    #[arg(last = true, required = true)]
    words: Vec<OsString>,
}

#[derive(Deserialize)]
pub(super) struct State {
    pub(super) pid: i32,
    pub(super) status: String,
}

fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

impl Runtime {
    /// Becomes the runtime, for a container that has no lease.
    pub(super) fn exec(&self) -> Error {
        Error::new(command(&self.words).exec()).context("cannot run the runtime")
    }

    /// The engine's command, which is to have this signal mask.
    pub(super) fn command(&self, mask: SigSet) -> Command {
        let mut command = command(&self.words);
        before_exec(&mut command, move || Ok(mask.thread_set_mask()?));
        command
    }

    /// Says why the engine's command has failed, as runc names only CRIU's log, which an engine
    /// may delete.
    pub(super) fn failure(&self, action: &str, log: &str, status: ExitStatus) -> Error {
        let log = fs::read(self.work.join(log)).unwrap_or_default();
        let cause = last_errors(&String::from_utf8_lossy(&log)).unwrap_or(status.to_string());
        anyhow!("the runtime's {action} failed: {cause}")
    }

    /// Runs another command of the runtime's on the container, and gives its output.
    pub(super) fn output(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let prefix = self.words.get(..self.prefix.max(1)).context("--prefix is too large")?;
        let output = command(prefix).args(arguments).arg(&self.id).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the runtime's {} failed: {}", arguments[0], said.trim());
        Ok(output.stdout)
    }

    fn query<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        serde_json::from_slice(&self.output(arguments)?)
            .with_context(|| format!("the output of the runtime's {}", arguments[0]))
    }

    pub(super) fn state(&self) -> Result<State> {
        self.query(&["state"])
    }

    /// The processes in the container's cgroup.
    pub(super) fn members(&self) -> Result<Vec<Task>> {
        let pids: Option<Vec<i32>> = self.query(&["ps", "--format", "json"])?;
        Ok(pids.into_iter().flatten().map(Task).collect())
    }
}

/// What CRIU takes for the container: its first process and the live ones below that.
pub(super) fn process_tree(root: Task) -> Vec<Task> {
    let all = Vec::from_iter(Task::all().filter_map(|process| Some((process, process.parent()?))));
    let (mut tree, mut done) = (vec![root], 0);
    while let Some(&parent) = tree.get(done) {
        tree.extend(all.iter().filter(|it| it.1 == parent && it.0 != root).map(|it| it.0));
        done += 1;
    }
    tree.retain(|process| process.state().is_some_and(|state| state != 'Z'));
    tree
}
