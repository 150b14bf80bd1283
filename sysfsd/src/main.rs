//! The `sysfsd` command line.

mod mount;
mod run;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use sysfsd::View;
use topology::{Machine, Selection};

/// Serves a /sys that holds only the GPUs and RDMA NICs that you name.
#[derive(Parser)]
#[command(version, after_help = "GPUGATE_LOG sets the log level: off, error, warn, info or debug.")]
struct Cli {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Record a machine's devices in a snapshot. Needs no root.
    Capture {
        /// A live sysfs, or a dump of one
        #[arg(long, value_name = "DIR", default_value = "/sys")]
        sys_root: PathBuf,
        #[command(flatten)]
        devices: Devices,
        /// The snapshot to write, or - for standard output
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Run a command with a machine as its /sys. Needs no root.
    Run {
        #[command(flatten)]
        source: Source,
        /// The command and its arguments
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Serve a machine on a directory, until interrupted or unmounted.
    Mount {
        #[command(flatten)]
        source: Source,
        /// The directory to mount on
        dir: PathBuf,
    },
}

#[derive(Args)]
struct Source {
    /// A preset (hgx-h100), a snapshot, a description, a sysfs dump, or /sys
    source: PathBuf,
    #[command(flatten)]
    devices: Devices,
}

const DEVICES: &str = "Devices (naming none means all)";

#[derive(Args)]
struct Devices {
    /// A GPU, by minor, UUID or bus id; may be repeated
    #[arg(long, value_name = "G", help_heading = DEVICES)]
    gpu: Vec<String>,
    /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); may be repeated
    #[arg(long, value_name = "U", help_heading = DEVICES)]
    uverbs: Vec<String>,
    /// Take every PCI function, not only those that the devices need
    #[arg(long, help_heading = DEVICES)]
    all_pci: bool,
}

impl Devices {
    fn selection(self) -> Selection {
        Selection::default().gpus(self.gpu).nics(self.uverbs).all_pci(self.all_pci)
    }
}

impl Source {
    fn view(self) -> Result<View> {
        Ok(View::new(topology::load(&self.source, &self.devices.selection())?))
    }
}

fn capture(sys_root: &Path, selection: &Selection, output: &Path) -> Result<()> {
    let Machine { snapshot, warnings, .. } = topology::capture(sys_root, selection)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    if output == Path::new("-") {
        std::io::stdout()
            .write_all(snapshot.to_yaml()?.as_bytes())
            .context("cannot write to standard output")?;
    } else {
        snapshot.save(output)?;
    }
    tracing::info!(
        "captured {} GPU(s) and {} RDMA device(s)",
        snapshot.gpus().len(),
        snapshot.ibdevs().count()
    );
    Ok(())
}

fn main() -> ExitCode {
    launch::logging::init("sysfsd");
    let (outcome, on_failure) = match Cli::parse().command {
        Action::Capture { sys_root, devices, output } => {
            (capture(&sys_root, &devices.selection(), &output).map(|()| 0), 1)
        }
        Action::Run { source, command } => {
            (source.view().and_then(|view| run::run(view, &command)), launch::FAILED)
        }
        Action::Mount { source, dir } => {
            (source.view().and_then(|view| mount::mount(view, &dir)), 1)
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        on_failure
    }))
}
