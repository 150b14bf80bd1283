//! Handing a `checkpoint` or a `restore` to cused, which runs the runtime in the middle of its work.

use std::env;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::arguments::Arguments;
use crate::concern::concerns_us;
use crate::wrapper::find;

#[derive(Deserialize)]
struct State {
    bundle: PathBuf,
}

/// The command that takes the runtime's place, if the container concerns gpugate.
pub(crate) fn command(runtime: &Path, arguments: &Arguments<'_>) -> Result<Option<Command>> {
    let (action, Some(id)) = (arguments.command(), arguments.id) else { return Ok(None) };
    let images = arguments.path(&["image-path"]).unwrap_or("checkpoint".as_ref());
    let work = arguments.path(&["work-path"]).unwrap_or(images);
    // The runtime works in the bundle, if it is given one.
    let dir = arguments.bundle().unwrap_or(".".as_ref());
    let (bundle, switch) = match arguments.bundle() {
        Some(bundle) if action == "restore" => {
            let switch = arguments.has(&["d", "detach"]).then_some("--detach");
            (bundle.to_owned(), switch)
        }
        // A pre-dump takes only memory.
        _ if action == "checkpoint" && !arguments.has(&["pre-dump"]) => {
            let state =
                Command::new(runtime).args(&arguments.globals).arg("state").arg(id).output()?;
            // A container that is unknown is the runtime's to report.
            let Ok(State { bundle }) = serde_json::from_slice(&state.stdout) else {
                return Ok(None);
            };
            let switch = arguments.has(&["leave-running"]).then_some("--leave-running");
            (bundle, switch)
        }
        _ => return Ok(None),
    };
    if !concerns_us(&bundle) {
        return Ok(None);
    }
    let beside = env::current_exe()?.with_file_name("cused");
    let cused = beside.exists().then_some(beside).or_else(|| find("cused"));
    let mut command = Command::new(cused.context("cused is not installed")?);
    command.args(["runtime", action]).args(switch).arg("--id").arg(id);
    command.arg("--bundle").arg(absolute(bundle)?);
    command.arg("--images").arg(absolute(dir.join(images))?).arg("--work").arg(dir.join(work));
    command.args(arguments.own.iter().filter(|_| action == "restore"));
    command.arg(format!("--prefix={}", arguments.globals.len() + 1));
    command.arg("--").arg(runtime).args(&arguments.globals).args(arguments.rest);
    Ok(Some(command))
}
