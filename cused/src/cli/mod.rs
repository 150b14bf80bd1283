//! The `cused` command line.

#[cfg(feature = "bench")]
mod bench_stub;
mod doctor;
mod lease;
mod nvidia_table;
mod seccomp_profile;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::checkpoint::{self, SaveOptions};
#[cfg(feature = "bench")]
use crate::families::TableOptions;
use crate::families::verbs;
use crate::run::{self, RunOptions};
use crate::{daemon, migration, slurm, worker};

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
    /// Manage those leases, and save, restore or move a job. Needs root.
    #[command(subcommand)]
    Lease(LeaseAction),
    /// Say what this host lacks, and what is lost without it. Where the services are set up, also start a container
    Doctor(doctor::Options),
    /// Make the table for an NVIDIA driver from its source, which --fetch downloads, and list what has changed
    NvidiaTable(nvidia_table::Options),
    /// The CDI hook, which takes a container's state from standard input
    #[command(hide = true)]
    Hook {
        socket: PathBuf,
        /// Fail, as this device should have been leased by gpugate-runtime
        #[arg(long, value_name = "DEVICE")]
        wants: Option<String>,
    },
    /// The work of the plugin for Slurm
    #[command(hide = true, subcommand)]
    Slurm(slurm::Action),
    /// gpugate-runtime's checkpoint and restore
    #[command(hide = true, subcommand)]
    Runtime(migration::Action),
    /// The daemon's own process for a lease
    #[command(hide = true)]
    Worker,
    /// A worker's own process for opening NICs
    #[command(hide = true, name = verbs::OPENER_COMMAND, alias = "porter")]
    DeviceOpener,
    /// The daemon's own process for giving a container a new view
    #[command(hide = true, name = daemon::REMOUNT_COMMAND)]
    Remount,
    /// Run a command under a worker whose devices are ordinary ones
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    BenchStub {
        #[command(flatten)]
        tables: TableOptions,
        driver: String,
        #[arg(last = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Write the man pages and shell completions into a directory
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

#[derive(Subcommand)]
enum LeaseAction {
    #[command(flatten)]
    Served(lease::Action),
    /// Write the manifest of a running lease, and with --images have CRIU dump its job
    Save(SaveOptions),
    /// The same as `cused run --restore FILE`, or with --lease as `cused lease create --restore FILE`
    #[command(mut_arg("restore", |file| file.long(None).index(1).required(true)), mut_arg("command", |command| command.index(2).required_unless_present("lease")))]
    Restore {
        #[command(flatten)]
        options: Box<RunOptions>,
        /// Have `cused serve` make a lease of this name, and run nothing
        #[arg(long, value_name = "NAME", conflicts_with_all = run::OWN_FLAGS)]
        lease: Option<service::Name>,
    },
    /// Move a running container to other GPUs or NICs of this node. If that fails, it goes on where it was
    Move(migration::MoveOptions),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    launch::heap::keep_small();
    launch::logging::init("cused");
    let result = match Cli::parse().command {
        Action::Run(options) | Action::Lease(LeaseAction::Restore { options, lease: None }) => {
            run::run(&options)
        }
        Action::Lease(LeaseAction::Restore { options, lease }) => lease::restore(lease, *options),
        Action::Lease(LeaseAction::Move(options)) => migration::move_container(&options),
        Action::Runtime(action) => migration::run(&action),
        Action::Lease(LeaseAction::Save(options)) => checkpoint::save(&options),
        Action::Lease(LeaseAction::Served(action)) => lease::run(action),
        Action::Serve(options) => daemon::serve(&options),
        Action::SeccompProfile(options) => seccomp_profile::print(&options),
        Action::Hook { socket, wants } => daemon::hook(&socket, wants.as_deref()),
        Action::Slurm(action) => slurm::run(&action),
        Action::Worker => worker::serve_as_worker(),
        Action::DeviceOpener => verbs::serve_as_opener(),
        Action::Remount => daemon::remount(),
        Action::Doctor(options) => doctor::run(&options),
        Action::NvidiaTable(options) => nvidia_table::make(&options),
        #[cfg(feature = "bench")]
        Action::BenchStub { tables, driver, command } => {
            bench_stub::run(&tables, &driver, &command)
        }
        Action::Manual { dir } => launch::manual::write(Cli::command(), &dir),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        launch::FAILED
    }))
}

#[test]
fn every_flag_names_only_flags_that_exist() {
    Cli::command().debug_assert();
}
