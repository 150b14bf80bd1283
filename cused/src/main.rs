//! The `cused` command line.

mod container;
mod cuse;
mod lease;
mod run;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

use capabilities::Capability;
use clap::{Args, Parser, Subcommand};

/// Gives a command its RDMA NICs, and no others, through devices that filter ioctls.
#[derive(Parser)]
#[command(version, after_help = "GPUGATE_LOG sets the log level; debug shows every request.")]
struct Cli {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with a lease of its own. Needs root.
    Run(RunOptions),
}

#[derive(Args)]
struct RunOptions {
    /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); may be repeated
    #[arg(long, value_name = "U", required = true)]
    uverbs: Vec<String>,
    /// What the command may ask of it: verbs-query, verbs (the default), verbs-raw, verbs-devx
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    caps: Vec<Capability>,
    /// Check each verb and then let it run, sealed or not, as a kernel before Linux 6.10 must. The risk: a hostile program can change a verb after the check, and so use its NICs as if it had every capability
    #[arg(long)]
    allow_unsealed: bool,
    /// Have UC queues need verbs-raw, so that tests have a queue to deny on soft-RoCE
    #[arg(long, hide = true)]
    privileged_uc: bool,
    /// Trap no ioctl, as in a container that lacks the seccomp profile; every verb is then refused
    #[arg(long)]
    cuse_only: bool,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    launch::logging::init("cused");
    let Action::Run(options) = Cli::parse().command;
    ExitCode::from(run::run(options).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        launch::FAILED
    }))
}
