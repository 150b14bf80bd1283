//! The flags of `cused run`.

use std::ffi::OsString;
use std::path::PathBuf;

use capabilities::{Capabilities, Isolation};
use clap::{ArgGroup, Args};

use crate::checkpoint::RestoreOptions;
use crate::families::TableOptions;

/// The ids of the flags that mean nothing for a lease of `cused serve`.
pub(crate) const OWN_FLAGS: [&str; 12] = [
    "allow_unlisted_driver",
    "allow_unsealed",
    "allow_user_namespaces",
    "audit",
    "command",
    "cuse_only",
    "dry_run",
    "images",
    "nvidia_tables",
    "require_listed_driver",
    "save_manifest",
    "trace",
];

#[derive(Args)]
#[command(group = ArgGroup::new("devices").required(true).multiple(true))]
pub(crate) struct RunOptions {
    /// An NVIDIA GPU, by minor, UUID or bus id, or a MIG instance by UUID; a list with commas, or all
    #[arg(long, value_name = "G", value_delimiter = ',', group = "devices")]
    pub(crate) gpu: Vec<String>,
    /// The IMEX channel on which the GPUs share memory with other jobs, on this node or another
    #[arg(long, value_name = "N")]
    pub(crate) imex_channel: Option<u32>,
    /// An RDMA NIC, by node (uverbs0) or ibdev (mlx5_0); a list with commas, or all
    #[arg(long, value_name = "U", value_delimiter = ',', group = "devices")]
    pub(crate) uverbs: Vec<String>,
    /// What the command may ask of a GPU: compute and utility (the default), graphics, video, all (those four), rdma, profiling, fabric-imex-mgmt, gdrcopy. Of a NIC: verbs-query, verbs (the default), verbs-raw, verbs-devx, umad
    #[arg(long, value_name = "LIST")]
    pub(crate) caps: Vec<Capabilities>,
    /// Leave out /dev/infiniband/rdma_cm, which can name any NIC of the network namespace. Programs that connect through librdmacm then fail
    #[arg(long)]
    pub(crate) withhold_rdma_cm: bool,
    /// Who makes a GPU's requests. strict: the worker, on a copy. direct: the job itself, after the check, as ATS, HMM, nvidia-peermem, GDRCopy and per-process accounting need; a hostile program can then race the filter on controls and classes
    #[arg(long, value_name = "KIND", default_value_t)]
    pub(crate) isolation: Isolation,
    /// Write each request, by name and with its verdict, to this file as JSON lines
    #[arg(long, value_name = "FILE")]
    pub(super) trace: Option<PathBuf>,
    /// When the command ends, report the capabilities that it needed. Without --caps, a GPU gets `all`
    #[arg(long)]
    pub(super) audit: bool,
    #[command(flatten)]
    pub(super) tables: TableOptions,
    /// Check each verb and then let it run, sealed or not, as static and musl programs need. The risk: a hostile program can change a verb after the check, and so use its NICs as if it had every capability
    #[arg(long)]
    pub(super) allow_unsealed: bool,
    /// Let the command make user namespaces, as Apptainer and enroot need. The filter and the device rules hold in them. The risk: more of the kernel is within reach
    #[arg(long)]
    pub(super) allow_user_namespaces: bool,
    /// Have UC queues need verbs-raw, so that tests have a queue to deny on soft-RoCE
    #[arg(long, hide = true)]
    pub(super) privileged_uc: bool,
    /// Give a lease of NICs nvidiactl and nvidia-uvm too, so that tests can reach NVIDIA's modules with no GPU
    #[arg(long, hide = true, conflicts_with_all = ["gpu", "restore"])]
    pub(super) nvidia_without_gpu: bool,
    /// Trap no ioctl, as in a container that lacks the seccomp profile; a GPU can then only be queried, and every verb is refused
    #[arg(long)]
    pub(super) cuse_only: bool,
    /// Write the lease's manifest to this file, before the command starts
    #[arg(long, value_name = "FILE")]
    pub(super) save_manifest: Option<PathBuf>,
    /// A manifest, whose names the devices get. Without --gpu or --uverbs, its own devices are taken
    #[arg(long, value_name = "FILE", group = "devices")]
    pub(crate) restore: Option<PathBuf>,
    /// The command and its arguments
    #[arg(last = true, required_unless_present_any = ["dry_run", "images"], value_name = "CMD")]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(crate) restoring: RestoreOptions,
}
