//! The `cused` command line.

mod checkpoint;
mod client;
mod container;
mod cuse;
mod daemon;
mod doctor;
mod grant;
mod lease;
mod nvidia;
mod run;
mod seccomp_profile;
mod table;
mod worker;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use capabilities::Capabilities;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};

use crate::checkpoint::{RestoreOptions, SaveOptions};
use crate::nvidia::TableOptions;

/// Gives a command its GPUs and RDMA NICs, and no others, through devices that filter ioctls.
#[derive(Parser)]
#[command(version, after_help = "GPUGATE_LOG sets the log level; debug shows every request.")]
struct Cli {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command with a lease of its own. Needs root.
    Run(Box<RunOptions>),
    /// Keep the leases of a node's containers, as a service. Needs root.
    Serve(service::config::ServeOptions),
    /// Print the seccomp profile that those containers need
    SeccompProfile(seccomp_profile::Options),
    /// Manage those leases, or save and restore one of `cused run`. Needs root.
    #[command(subcommand)]
    Lease(LeaseAction),
    /// Say what this host lacks, and what is lost without it
    Doctor(TableOptions),
    /// Make the table for an NVIDIA driver from its source, and list what has changed
    NvidiaTable(table::Options),
    /// The CDI hook, which takes a container's state from standard input
    #[command(hide = true)]
    Hook { socket: PathBuf },
    /// The daemon's own process for a lease
    #[command(hide = true)]
    Worker,
    /// A worker's own process for opening NICs
    #[command(hide = true)]
    Porter,
    /// Write the man pages and shell completions into a directory
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

#[derive(Subcommand)]
enum LeaseAction {
    #[command(flatten)]
    Served(client::Action),
    /// Write the manifest of a running lease, and with --images have CRIU dump its job
    Save(SaveOptions),
    /// The same as `cused run --restore FILE`
    #[command(mut_arg("restore", |file| file.long(None).index(1).required(true)), mut_arg("command", |command| command.index(2)))]
    Restore(Box<RunOptions>),
}

#[derive(Args)]
#[command(group = ArgGroup::new("devices").required(true).multiple(true))]
struct RunOptions {
    /// An NVIDIA GPU, by minor, UUID or bus id; may be repeated
    #[arg(long, value_name = "G", group = "devices")]
    gpu: Vec<String>,
    /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); may be repeated
    #[arg(long, value_name = "U", group = "devices")]
    uverbs: Vec<String>,
    /// What the command may ask of a GPU: compute and utility (the default), graphics, video, all (those four), rdma, profiling, fabric-imex-mgmt. Of a NIC: verbs-query, verbs (the default), verbs-raw, verbs-devx
    #[arg(long, value_name = "LIST")]
    caps: Vec<Capabilities>,
    /// Write each request, by name and with its verdict, to this file as JSON lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// When the command ends, report the capabilities that it needed. Without --caps, a GPU gets `all`
    #[arg(long)]
    audit: bool,
    #[command(flatten)]
    tables: TableOptions,
    /// Check each verb and then let it run, sealed or not, as a kernel before Linux 6.10 must. The risk: a hostile program can change a verb after the check, and so use its NICs as if it had every capability
    #[arg(long)]
    allow_unsealed: bool,
    /// Have UC queues need verbs-raw, so that tests have a queue to deny on soft-RoCE
    #[arg(long, hide = true)]
    privileged_uc: bool,
    /// Trap no ioctl, as in a container that lacks the seccomp profile; a GPU can then only be queried, and every verb is refused
    #[arg(long)]
    cuse_only: bool,
    /// Write the lease's manifest to this file, before the command starts
    #[arg(long, value_name = "FILE")]
    save_manifest: Option<PathBuf>,
    /// A manifest, whose names the devices get. Without --gpu or --uverbs, its own devices are taken
    #[arg(long, value_name = "FILE", group = "devices")]
    restore: Option<PathBuf>,
    /// The command and its arguments
    #[arg(last = true, required_unless_present_any = ["dry_run", "images"], value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    restoring: RestoreOptions,
}

fn main() -> ExitCode {
    launch::logging::init("cused");
    let result = match Cli::parse().command {
        Action::Run(options) | Action::Lease(LeaseAction::Restore(options)) => run::run(*options),
        Action::Lease(LeaseAction::Save(options)) => checkpoint::save(&options),
        Action::Lease(LeaseAction::Served(action)) => client::run(action),
        Action::Serve(options) => daemon::serve(&options),
        Action::SeccompProfile(options) => seccomp_profile::print(&options),
        Action::Hook { socket } => daemon::hook(&socket),
        Action::Worker => worker::serve_as_worker(),
        Action::Porter => worker::serve_as_porter(),
        Action::Doctor(tables) => Ok(doctor::examine(&tables)),
        Action::NvidiaTable(options) => table::make(&options),
        Action::Manual { dir } => launch::manual::write(Cli::command(), &dir),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        launch::FAILED
    }))
}
