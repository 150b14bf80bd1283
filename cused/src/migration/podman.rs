//! `cused lease move`: a checkpoint and a restore by podman, with a way back.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use launch::process::{before_exec, hold_signals};
use nix::sys::signal::SigSet;
use service::config::Config;

use super::checkpoint::{leases_of, record_of};
use super::target::Target;
use crate::checkpoint::manifest_of_served;

#[derive(Args)]
pub(crate) struct MoveOptions {
    /// A container of podman's that runs under gpugate-runtime
    container: String,
    #[command(flatten)]
    target: Target,
    /// One more argument for podman itself, such as --root=DIR; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    podman: Vec<String>,
    /// One more argument for both its checkpoint and its restore, such as --tcp-established; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    option: Vec<String>,
}

impl MoveOptions {
    /// Runs podman on a container, out of the terminal's reach, and gives its output.
    fn podman(&self, mask: SigSet, words: &[&str], more: &[String], id: &str) -> Result<String> {
        let mut command = Command::new("podman");
        command.args(&self.podman).args(words).args(more).args(["--", id]);
        before_exec(&mut command, move || Ok(mask.thread_set_mask()?));
        let output = command.process_group(0).stderr(Stdio::inherit()).output();
        let output = output.context("cannot run podman")?;
        ensure!(output.status.success(), "`podman {}` failed", words.join(" "));
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

pub(crate) fn move_container(options: &MoveOptions) -> Result<u8> {
    let MoveOptions { container, target, option, .. } = options;
    ensure!(
        !target.is_empty(),
        "name the devices to move to, with --gpu, --uverbs, --map or --lease"
    );
    let config = &Config::load(None)?;
    // A move that was cut short would leave the container stopped.
    let (_, mask) = hold_signals()?;
    let inspect = |key: &str, name: &str| {
        options.podman(
            mask,
            &["container", "inspect", &format!("--format={{{{.{key}}}}}")],
            &[],
            name,
        )
    };
    let id = &inspect("Id", container)?;
    let leases = leases_of(config, id)?;
    ensure!(!leases.is_empty(), "the container {container} does not run on a lease");

    let stays = || format!("the container {container} goes on where it was");
    let record = record_of(&leases);
    let saved = manifest_of_served(config, &record.lease)?;
    let lease = target.lease(config, &saved, &record).with_context(stays)?;
    if let Err(error) = options.podman(mask, &["container", "checkpoint"], option, id) {
        // podman has work of its own to do after the runtime has ended the container.
        let state = inspect("State.Status", id)?;
        ensure!(state == "running", "{error}, and the container {container} is now {state}");
        return Err(error.context(stays()));
    }
    let flag = format!("--runtime-flag=gpugate-lease={lease}");
    if let Err(error) = options.podman(mask, &[&flag, "container", "restore"], option, id) {
        options.podman(mask, &["container", "restore"], option, id).with_context(|| {
            format!(
                "the container {container} could be restored nowhere; podman keeps its checkpoint"
            )
        })?;
        bail!("{}: {error}, and cused's log has the cause", stays());
    }
    tracing::info!("the container {container} now runs on the lease {lease}");
    Ok(0)
}
