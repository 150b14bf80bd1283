//! `cused lease create`, `list`, `show` and `remove`: requests to `cused serve`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use capabilities::{Capabilities, Isolation};
use clap::{ArgGroup, Args, Subcommand};
use launch::procfs::Task;
use serde::Serialize;
use serde::de::DeserializeOwned;
use service::Name;
use service::config::ConfigOption;
use service::control::cused::{
    Lease, LeaseOptions, LeaseReply, LeaseRequest, NewLease, State, ask,
};
use topology::remap::Manifest;

use crate::checkpoint::{self, MapOption};
use crate::run::RunOptions;

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Have `cused serve` make a lease, and print its CDI device
    #[command(group = ArgGroup::new("devices").required(true).multiple(true), mut_arg("map", |map| map.requires("restore")))]
    Create {
        /// Lower-case letters, digits and dashes. Without one, it gets a random name
        name: Option<Name>,
        /// An NVIDIA GPU, by minor, UUID or bus id, or a MIG instance by UUID; a list with commas, or all
        #[arg(long, value_name = "G", value_delimiter = ',', group = "devices")]
        gpu: Vec<String>,
        /// The IMEX channel on which the GPUs share memory with other jobs, on this node or another
        #[arg(long, value_name = "N")]
        imex_channel: Option<u32>,
        /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); a list with commas, or all
        #[arg(long, value_name = "U", value_delimiter = ',', group = "devices")]
        uverbs: Vec<String>,
        /// As for `cused run`. A privileged one must be in the configuration too
        #[arg(long, value_name = "LIST")]
        caps: Vec<Capabilities>,
        /// strict or direct, as for `cused run`. direct needs cused.allow_direct in the configuration. The default is cused.isolation
        #[arg(long, value_name = "KIND")]
        isolation: Option<Isolation>,
        /// Leave out /dev/infiniband/rdma_cm, as for `cused run`
        #[arg(long)]
        withhold_rdma_cm: bool,
        /// Remove the lease once this process and the lease's containers have ended
        #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
        owner_pid: Option<i32>,
        /// A note of your own; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
        label: Vec<(String, String)>,
        /// A manifest, whose names and capabilities the devices get. Without --gpu or --uverbs, its own devices are taken
        #[arg(long, value_name = "FILE", group = "devices")]
        restore: Option<PathBuf>,
        #[command(flatten)]
        pairs: MapOption,
        #[command(flatten)]
        options: Options,
    },
    /// List the leases of `cused serve`; without --json, also the jobs of `cused run`
    List(Options),
    /// Show one of them
    Show {
        name: Name,
        #[command(flatten)]
        options: Options,
    },
    /// Remove some of them
    Remove {
        #[arg(value_name = "NAME", required_unless_present = "all")]
        names: Vec<Name>,
        /// Remove every lease
        #[arg(long, conflicts_with = "names")]
        all: bool,
        /// Even if a container runs on it, whose devices then fail
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        config: ConfigOption,
    },
}

#[derive(Args, Default)]
pub(crate) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigOption,
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a key and a value, such as job=train")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Options {
    fn print<T: DeserializeOwned + Serialize>(
        &self,
        request: &LeaseRequest,
        lines: impl Fn(&T) -> Vec<String>,
    ) -> Result<u8> {
        let reply = ask(&self.config.load()?, request)?;
        let text = if self.json {
            serde_json::to_string_pretty(&reply)?
        } else {
            lines(&reply).join("\n")
        };
        Ok(writeln!(std::io::stdout(), "{text}").map(|()| 0)?)
    }
}

pub(crate) fn run(action: Action) -> Result<u8> {
    match action {
        Action::Create {
            name,
            gpu,
            imex_channel,
            uverbs,
            caps,
            isolation,
            withhold_rdma_cm,
            owner_pid,
            label,
            restore,
            pairs,
            options,
        } => {
            let capabilities =
                Capabilities::from_iter(caps.iter().flat_map(|list| list.iter())).to_string();
            let labels = label.into_iter().collect();
            let new = NewLease { name, gpus: gpu, nics: uverbs, capabilities, owner_pid, labels };
            let mut settings = LeaseOptions::default();
            settings.isolation = isolation;
            settings.withhold_rdma_cm = withhold_rdma_cm;
            settings.imex_channel = imex_channel;
            settings.manifest = restore.map(|file| Manifest::load(&file)?.to_json()).transpose()?;
            settings.map = pairs.map;
            options.print(&LeaseRequest::create(new, settings), |reply: &LeaseReply| {
                warn(reply);
                vec![reply.lease.cdi_device.clone()]
            })
        }
        Action::List(options) => options.print(&LeaseRequest::List {}, |all: &Vec<LeaseReply>| {
            for LeaseReply { lease, faults, .. } in all {
                faults.iter().for_each(|it| tracing::warn!("{}: {}", lease.name, it.cause));
            }
            table(all, &checkpoint::running_jobs())
        }),
        Action::Show { name, options } => options.print(&LeaseRequest::Show { name }, details),
        Action::Remove { mut names, all, force, config } => {
            let config = config.load()?;
            if all {
                let leases: Vec<Lease> = ask(&config, &LeaseRequest::List {})?;
                names.extend(leases.into_iter().map(|lease| lease.name));
            }
            let mut status = 0;
            for name in names {
                if let Err(error) = ask::<()>(&config, &LeaseRequest::Remove { name, force }) {
                    tracing::error!("{error:#}");
                    status = launch::FAILED;
                }
            }
            Ok(status)
        }
    }
}

/// `cused lease restore --lease`.
pub(crate) fn restore(name: Option<Name>, flags: RunOptions) -> Result<u8> {
    run(Action::Create {
        name,
        gpu: flags.gpu,
        imex_channel: flags.imex_channel,
        uverbs: flags.uverbs,
        caps: flags.caps,
        isolation: Some(flags.isolation),
        withhold_rdma_cm: flags.withhold_rdma_cm,
        owner_pid: None,
        label: Vec::new(),
        restore: flags.restore,
        pairs: flags.restoring.pairs,
        options: Options::default(),
    })
}

/// A name from a device or a runtime must not drive the terminal.
fn plain(texts: impl IntoIterator<Item: ToString>) -> String {
    let texts: Vec<String> =
        texts.into_iter().map(|it| it.to_string().escape_debug().to_string()).collect();
    if texts.is_empty() { "-".to_owned() } else { texts.join(",") }
}

fn state(lease: &Lease) -> String {
    if lease.state == State::Open { "open" } else { "closed" }.to_owned()
}

fn warn(reply: &LeaseReply) {
    reply.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
}

fn table(leases: &[LeaseReply], jobs: &[(Task, Manifest)]) -> Vec<String> {
    let row = |LeaseReply { lease, .. }: &LeaseReply| {
        let (name, running) = (lease.name.to_string(), lease.containers.len().to_string());
        [
            name,
            state(lease),
            running,
            plain(&lease.gpus),
            plain(&lease.nics),
            lease.capabilities.clone(),
        ]
    };
    let job = |(supervisor, Manifest { gpus, nics, capabilities, .. }): &(Task, Manifest)| {
        let (gpus, nics) = (gpus.iter().map(|it| it.bus_id), nics.iter().map(|it| &it.ibdev));
        let name = format!("(cused run, pid {})", supervisor.0);
        [name, "-".to_owned(), "-".to_owned(), plain(gpus), plain(nics), plain(capabilities)]
    };
    let head = ["NAME", "STATE", "CONTAINERS", "GPUS", "NICS", "CAPABILITIES"].map(String::from);
    let rows: Vec<_> =
        [head].into_iter().chain(leases.iter().map(row)).chain(jobs.iter().map(job)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0) + 2;
    let line = |row: &[String; 6]| -> String {
        row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

fn details(reply: &LeaseReply) -> Vec<String> {
    let lease = &reply.lease;
    let fields = [
        ("name", lease.name.to_string()),
        ("state", state(lease)),
        ("gpus", plain(&lease.gpus)),
        ("mig instances", plain(reply.mig_instances.iter().map(|it| &it.uuid))),
        ("imex channel", plain(reply.imex_channel)),
        ("nics", plain(&lease.nics)),
        ("capabilities", lease.capabilities.clone()),
        ("isolation", reply.isolation.to_string()),
        ("nodes", plain(lease.edits.nodes.iter().map(|node| node.path.display()))),
        ("cdi device", lease.cdi_device.clone()),
        ("containers", plain(&lease.containers)),
        ("worker", plain(lease.worker_pid)),
        ("owner", plain(lease.owner_pid)),
        ("joined to", plain(&lease.joined_to)),
        ("labels", plain(lease.labels.iter().map(|(key, value)| format!("{key}={value}")))),
    ];
    warn(reply);
    let faults = reply.faults.iter().map(|fault| ("fault", plain([&fault.cause])));
    fields.into_iter().chain(faults).map(|(name, value)| format!("{name:14}{value}")).collect()
}
