//! Checkpointing a container, and restoring it on other devices. See `docs/restore.md`.
//!
//! runc runs CRIU, which knows nothing of a lease. So `gpugate-runtime` hands a `checkpoint` or a
//! `restore` to this module, which runs the runtime in the middle of its own work.

mod checkpoint;
mod criu_config;
mod mounts;
mod podman;
mod restore;
mod runtime;
mod target;

use anyhow::Result;
use clap::Subcommand;
use service::config::Config;
use service::control::cused::{LeaseRequest, ask};

pub(crate) use self::podman::{MoveOptions, move_container};
use self::runtime::Runtime;
use self::target::Target;

#[derive(Subcommand)]
pub(crate) enum Action {
    Checkpoint {
        #[arg(long)]
        leave_running: bool,
        #[command(flatten)]
        runtime: Runtime,
    },
    Restore {
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        runtime: Runtime,
    },
}

pub(crate) fn run(action: &Action) -> Result<u8> {
    let config = &Config::load(None)?;
    match action {
        Action::Checkpoint { leave_running, runtime } => {
            checkpoint::checkpoint(config, runtime, *leave_running)
        }
        Action::Restore { detach, target, runtime } => {
            restore::restore(config, runtime, target, *detach).inspect_err(|error| {
                // podman shows only one line of what a runtime says, and may choose a warning.
                let (container, cause) = (runtime.id.clone(), format!("{error:#}"));
                let _ = ask::<()>(config, &LeaseRequest::HookFailed { container, cause });
            })
        }
    }
}
