//! Jobs under real slurmctld and slurmd, with the plugin built from the package's source. These run
//! inside `integration/vm --systemd --gpus 4`, one at a time. Each job's user is `nobody`.

#![allow(clippy::unwrap_used)]

mod cluster;
mod namespaces;
mod refusals;
mod steps;

const CLIENT: &str = concat!(env!("OUT_DIR"), "/client");
