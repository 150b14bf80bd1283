//! A step's lease: one for all its tasks on this node, so that they can share GPU memory.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use service::config::{ConfigOption, NicChoice};
use service::control::cused::{self, LeaseReply, LeaseRequest, NewLease};
use service::control::sysfsd::{self, DevicesReply, ViewRequest};
use service::{Name, control};

use super::cgroups::{self, CURE, Numbers, TaskCgroup};
use super::choice;
use super::devices::{self, GpuUnit};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    config: ConfigOption,
    lease: Name,
    /// The step's slurmstepd, with which the lease ends
    owner_pid: i32,
    /// SLURM_GPUS_ON_NODE
    gpu_count: usize,
    /// The tasks' processes, in order
    #[arg(required = true)]
    tasks: Vec<i32>,
}

/// What the step has settled for its tasks. The plugin passes it on unread.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// For each task, `CUDA_VISIBLE_DEVICES` in the place of Slurm's.
    pub(super) visible_devices: Vec<Option<String>>,
}

pub(super) fn lease(options: &Options) -> Result<()> {
    let config = &options.config.load()?;
    let tasks = options.tasks.iter().map(|&pid| TaskCgroup::of(pid)).collect::<Result<Vec<_>>>()?;
    let node: DevicesReply =
        control::call(&config.run_dir.join(sysfsd::SOCKET), &ViewRequest::Devices {})?;
    ensure!(node.devices.live, "sysfsd.source in the configuration is not this host's /sys");
    let (units, nics) = (devices::gpu_units(config, &node)?, devices::nics(config, &node)?);
    let kept = Numbers::from_iter(devices::kept(config)?.into_iter().map(|node| node.1));

    let mut numbers = kept.clone();
    numbers.extend(units.iter().flat_map(|unit| &unit.nodes).chain(nics.iter().map(|nic| &nic.1)));
    let allowed = cgroups::probe(&tasks, &numbers)?;
    let has = |task: &Numbers, unit: &GpuUnit| unit.nodes.iter().all(|node| task.contains(node));
    let own = Vec::from_iter(units.iter().filter(|it| allowed.iter().any(|task| has(task, it))));
    check_count(own.len(), options.gpu_count)?;

    // A site may have Slurm hand out NICs too.
    let usable = nics.iter().filter(|nic| allowed.iter().any(|task| task.contains(&nic.1)));
    let usable = Vec::from_iter(usable.map(|nic| nic.0));
    let chosen = match config.slurm.nic_choice {
        NicChoice::Nearest => {
            let gpus = own.iter().map(|unit| unit.gpu).collect();
            choice::nearest_nics(&node.devices.gpus, &gpus, &usable)
        }
        NicChoice::All => usable.into_iter().collect(),
        _ => BTreeSet::new(),
    };
    let new = NewLease {
        name: Some(options.lease.clone()),
        gpus: own.iter().map(|unit| unit.name.clone()).collect(),
        nics: chosen.into_iter().map(|nic| node.devices.nics[nic].name.clone()).collect(),
        capabilities: config.slurm.capabilities.to_string(),
        owner_pid: Some(options.owner_pid),
        labels: [("owner".to_owned(), "slurm".to_owned())].into(),
    };
    let reply: LeaseReply =
        cused::ask(config, &LeaseRequest::Create(new)).context("cannot make the step's lease")?;

    let names = Vec::from_iter(own.iter().map(|unit| unit.name.as_str()));
    let mut plan = Plan { visible_devices: Vec::new() };
    for (task, allowed) in tasks.iter().zip(&allowed) {
        let leased = reply.lease.edits.nodes.iter().map(|node| node.number);
        task.limit_to(leased.chain(kept.intersection(allowed).copied()))?;
        let bound = own.iter().filter(|unit| has(allowed, unit)).map(|unit| unit.name.as_str());
        plan.visible_devices.push(choice::visible_devices(&names, &Vec::from_iter(bound)));
    }
    Ok(write!(std::io::stdout(), "{}", serde_json::to_string(&plan)?)?)
}

/// Without Slurm's device rules, every GPU would seem to be the step's.
fn check_count(allowed: usize, allocated: usize) -> Result<()> {
    ensure!(
        allowed > 0,
        "Slurm gave the step {allocated} GPU(s), but its cgroup allows none that NVIDIA's driver \
         serves; see `cused doctor`, the File= lines of gres.conf, and slurm.gpus in the configuration"
    );
    ensure!(
        allowed <= allocated,
        "Slurm gave the step {allocated} GPU(s), but its cgroup allows {allowed}; {CURE}. If \
         gres.conf leaves a GPU out, list the others as slurm.gpus in the configuration"
    );
    Ok(())
}
