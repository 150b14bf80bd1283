//! The `gpugate-device-plugin` command line.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use service::config::ConfigOption;

/// Offers this node's GPUs and RDMA NICs to kubelet. Needs root, and sysfsd and cused serving.
#[derive(Parser)]
#[command(version, after_help = "GPUGATE_LOG sets the log level.")]
struct Cli {
    #[command(flatten)]
    config: ConfigOption,
    /// Only check the configuration, and list its resources
    #[arg(long)]
    check: bool,
}

fn run(cli: &Cli) -> Result<()> {
    let config = cli.config.load()?;
    if cli.check {
        config.kubernetes.resources.iter().for_each(|resource| println!("{}", resource.name));
        return Ok(());
    }
    gpugate_device_plugin::serve(config)
}

fn main() -> ExitCode {
    launch::logging::init("gpugate-device-plugin");
    match run(&Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(launch::FAILED)
        }
    }
}
