//! Standing in for runc or crun.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Error, Result};
use serde_json::json;
use service::config::Config;
use service::control::cused::{LeaseRequest, ask};

use crate::arguments::Arguments;
use crate::concern::concerns_us;
use crate::migration;

pub(crate) const NAME: &str = "gpugate-runtime";
/// The name of a link to this program. The choice of runtime is in the name, and in no setting, as
/// it must not change while a container runs.
pub(crate) const CRUN_NAME: &str = "gpugate-crun";
/// podman runs some commands with no `PATH`.
const USUAL_DIRS: [&str; 5] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/usr/libexec/crio"];

pub(crate) fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // The current directory may be the bundle.
    let dirs = env::split_paths(&path).filter(|dir| dir.is_absolute());
    dirs.chain(USUAL_DIRS.map(PathBuf::from)).map(|dir| dir.join(program)).find(|it| it.is_file())
}

/// Becomes the runtime, or returns why it could not.
pub(crate) fn run(own_name: &Path, words: &[OsString]) -> Error {
    let arguments = Arguments::parse(words);
    let error = match prepare(own_name, &arguments) {
        Ok(mut command) => Error::new(command.exec())
            .context(format!("cannot run {}", command.get_program().display())),
        Err(error) => error,
    };
    if let Some(log) = arguments.json_log() {
        let line = json!({ "level": "error", "msg": format!("{NAME}: {error:#}") });
        // Standard error has the cause too.
        let log = File::options().create(true).append(true).open(log);
        let _ = log.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
    }
    error
}

/// Gives the command that this process is to become.
fn prepare(own_name: &Path, arguments: &Arguments<'_>) -> Result<Command> {
    let runtime = match own_name.ends_with(CRUN_NAME) {
        true => find("crun").context("crun is not installed"),
        false => {
            find("runc").or_else(|| find("crun")).context("neither runc nor crun is installed")
        }
    }?;
    if let Some(command) = migration::command(&runtime, arguments)? {
        return Ok(command);
    }
    if let Some(bundle) = arguments.bundle().filter(|bundle| concerns_us(bundle)) {
        let (bundle, owner_pid) = (std::path::absolute(bundle)?, process::id().cast_signed());
        ask::<()>(&Config::load(None)?, &LeaseRequest::Prepare { bundle, owner_pid })?;
    }
    let mut command = Command::new(runtime);
    command.args(&arguments.globals).args(arguments.rest);
    Ok(command)
}
