//! `cused slurm`: all that the SPANK plugin in `integration/slurm` does not have to do itself.
//!
//! A site builds the plugin once, and keeps it through upgrades, so these commands must not change.

mod cgroups;
mod choice;
mod devices;
mod step;
mod task;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Action {
    /// In slurmstepd, once the tasks are in their cgroups: make the step's lease, and print its plan
    Step(step::Options),
    /// In a task with a mount namespace of its own: enter the lease, and print its variables
    Task(task::Options),
}

pub(crate) fn run(action: &Action) -> Result<u8> {
    match action {
        Action::Step(options) => step::lease(options),
        Action::Task(options) => task::enter(options),
    }
    .map(|()| 0)
}
