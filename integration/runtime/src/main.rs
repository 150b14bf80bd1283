//! `gpugate-runtime`: runc or crun, after cused has prepared any container that concerns it.

mod arguments;
mod concern;
mod engines;
mod migration;
mod register;
mod wrapper;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// An OCI runtime that gives a container its GPUs and RDMA NICs, with the seccomp rules for them.
///
/// Any other command line goes to runc, or to crun if there is no runc. Under the name
/// gpugate-crun, it goes to crun.
#[derive(Parser)]
#[command(name = wrapper::NAME, version)]
struct Cli {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add the runtime `gpugate` to an engine's configuration
    Register {
        #[command(flatten)]
        target: register::Target,
        /// Also make it the engine's default, so that no container has to name it
        #[arg(long)]
        default: bool,
    },
    /// Undo `register`
    Unregister(register::Target),
    /// Write the man pages and shell completions into a directory
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

const OWN_COMMANDS: [&str; 6] = ["register", "unregister", "manual", "help", "--help", "-h"];

fn main() -> ExitCode {
    launch::logging::init(wrapper::NAME);
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let result = match &arguments[..] {
        [name, rest @ ..]
            if rest.first().is_some_and(|it| OWN_COMMANDS.iter().all(|own| it != own)) =>
        {
            Err(wrapper::run(name.as_ref(), rest))
        }
        _ => match Cli::parse().command {
            Action::Register { target, default } => target.register(default).map(|()| 0),
            Action::Unregister(target) => target.unregister().map(|()| 0),
            Action::Manual { dir } => launch::manual::write(Cli::command(), &dir),
        },
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        launch::FAILED
    }))
}
