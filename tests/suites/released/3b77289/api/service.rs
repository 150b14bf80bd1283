use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use clap::Args;
use prometheus_client::collector::Collector;
use rustix::thread::CapabilitySet;
use serde::Serialize;
use serde::de::DeserializeOwned;
use service::*;

api! {
    fn confine(CapabilitySet) -> anyhow::Result<()>;
    fn lock(&Mutex<u8>) -> MutexGuard<'_, u8>;
    fn parent() -> anyhow::Result<UnixStream>;
    fn spawn_self(&str, &str) -> anyhow::Result<(Child, UnixStream)>;

    struct Edits { nodes: Vec<Node>, mounts: Vec<Mount>, env: BTreeMap<String, String> }
    impl Edits: Clone, Debug, Default, DeserializeOwned, Eq, Send, Serialize, Sync;
    fn Edits::bind(&mut Edits, PathBuf, PathBuf);

    struct Mount { path: PathBuf, host_path: PathBuf }
    impl Mount: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    impl Name: Clone, Debug, DeserializeOwned, Display, FromStr, Hash, Ord, Send, Serialize, Sync,
        TryFrom<String>;
    fn Name::random() -> std::io::Result<Name>;
    fn Name::as_str(&Name) -> &str;

    struct Node { path: PathBuf, host_path: PathBuf, number: topology::DeviceNumber }
    impl Node: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    const config::DEFAULT_FILE: &str;

    struct config::Config {
        run_dir: PathBuf, state_dir: PathBuf, sysfsd: config::Sysfsd, cused: config::Cused,
        kubernetes: config::Kubernetes, ..
    }
    impl config::Config: Clone, Debug, Default, DeserializeOwned, Send, Sync;
    fn config::Config::load(Option<&Path>) -> anyhow::Result<config::Config>;

    impl config::ConfigOption: Args, Debug, Send, Sync;
    fn config::ConfigOption::load(&config::ConfigOption) -> anyhow::Result<config::Config>;

    struct config::Cused {
        metrics: Option<SocketAddr>, cdi_dir: PathBuf, seccomp_base: Option<PathBuf>,
        privileged: capabilities::Capabilities, allow_unsealed: bool, allow_unlisted_driver: bool,
        nvidia_tables: Option<PathBuf>, nvidia_dirs: Vec<PathBuf>, ..
    }
    impl config::Cused: Clone, Debug, Default, DeserializeOwned, Send, Sync;

    enum config::Kind { Gpu, Nic, GpuNic }
    impl config::Kind: Copy, Debug, DeserializeOwned, Eq, Send, Sync;

    struct config::Kubernetes {
        cdi: bool, sysfsd_only: bool, kubelet_dir: PathBuf, poll: Duration,
        resources: Vec<config::Resource>, ..
    }
    impl config::Kubernetes: Clone, Debug, Default, DeserializeOwned, Send, Sync;

    struct config::Resource {
        name: String, kind: config::Kind, shares: u32, nics: Vec<String>,
        capabilities: capabilities::Capabilities, ..
    }
    impl config::Resource: Clone, Debug, DeserializeOwned, Send, Sync;
    fn config::Resource::new(&str, config::Kind) -> config::Resource;
    fn config::Resource::is_shared(&config::Resource) -> bool;

    struct config::ServeOptions { config: config::ConfigOption, check: bool }
    impl config::ServeOptions: Args, Debug, Send, Sync;

    struct config::Sysfsd { source: PathBuf, metrics: Option<SocketAddr>, .. }
    impl config::Sysfsd: Clone, Debug, Default, DeserializeOwned, Send, Sync;

    type control::Labels = BTreeMap<String, String>;
    fn control::accept(&UnixListener, fn(&UnixStream, anyhow::Result<()>)) -> !;
    fn control::call(&Path, &String) -> anyhow::Result<String>;
    fn control::call_with(&Path, &String, &[BorrowedFd<'_>]) -> anyhow::Result<String>;
    fn control::serve(&UnixListener, fn(String, Vec<OwnedFd>) -> anyhow::Result<serde_json::Value>)
        -> !;

    const control::cused::PROFILE: &str;
    const control::cused::SOCKET: &str;

    struct control::cused::Joined { view: Vec<Mount>, gpus: Vec<String> }
    impl control::cused::Joined: Clone, Debug, DeserializeOwned, Send, Serialize, Sync;

    struct control::cused::Lease {
        name: Name, state: control::cused::State, gpus: Vec<String>, nics: Vec<String>,
        capabilities: String, labels: control::Labels, created: u64, owner_pid: Option<i32>,
        worker_pid: Option<i32>, joined_to: Option<Name>, containers: Vec<String>,
        cdi_device: String, edits: Edits,
    }
    impl control::cused::Lease: Clone, Debug, DeserializeOwned, Send, Serialize, Sync;

    struct control::cused::NewLease {
        name: Option<Name>, gpus: Vec<String>, nics: Vec<String>, capabilities: String,
        owner_pid: Option<i32>, labels: control::Labels,
    }
    impl control::cused::NewLease: Clone, Debug, Default, DeserializeOwned, Send, Serialize, Sync;

    enum control::cused::Request {
        Create(control::cused::NewLease), List {}, Show { name: Name },
        Remove { name: Name, force: bool }, Join { bundle: PathBuf },
    }
    impl control::cused::Request: Clone, Debug, DeserializeOwned, Send, Serialize, Sync;

    enum control::cused::State { Open, Closed }
    impl control::cused::State: Copy, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    const control::sysfsd::SOCKET: &str;

    struct control::sysfsd::Devices {
        live: bool, gpus: Vec<control::sysfsd::Gpu>, nics: Vec<control::sysfsd::Nic>,
    }
    impl control::sysfsd::Devices: Clone, Debug, Default, DeserializeOwned, Eq, Send, Serialize,
        Sync;

    struct control::sysfsd::Gpu {
        name: String, numa_node: Option<u32>, healthy: bool, to_gpus: Vec<u32>, to_nics: Vec<u32>,
    }
    impl control::sysfsd::Gpu: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    struct control::sysfsd::NewView {
        name: Option<Name>, gpus: Vec<String>, nics: Vec<String>, labels: control::Labels,
    }
    impl control::sysfsd::NewView: Clone, Debug, Default, DeserializeOwned, Send, Serialize, Sync;

    struct control::sysfsd::Nic { name: String, numa_node: Option<u32>, healthy: bool }
    impl control::sysfsd::Nic: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    enum control::sysfsd::Request {
        Create(control::sysfsd::NewView),
        Serve { name: Name, snapshot: String, labels: control::Labels }, List {},
        Remove { name: Name }, Devices {},
    }
    impl control::sysfsd::Request: Clone, Debug, DeserializeOwned, Send, Serialize, Sync;

    struct control::sysfsd::View {
        name: Name, path: PathBuf, labels: control::Labels, created: u64, edits: Edits,
    }
    impl control::sysfsd::View: Clone, Debug, DeserializeOwned, Send, Serialize, Sync;

    fn metrics::listen(Option<SocketAddr>) -> Option<TcpListener>;
    fn metrics::serve(&TcpListener, fn() -> Vec<metrics::Family>);

    struct metrics::Family {
        name: &'static str, help: &'static str,
        values: Vec<(Vec<(&'static str, String)>, metrics::Value)>,
    }
    impl metrics::Family: Collector, Debug, Send, Sync;

    impl metrics::Latency: Debug, Default, DeserializeOwned, Send, Serialize, Sync;
    fn metrics::Latency::time(&metrics::Latency, fn() -> u8) -> u8;
    fn metrics::Latency::value(&metrics::Latency) -> metrics::Value;

    enum metrics::Value { Gauge(usize), Counter(u64), Histogram(f64, Vec<(f64, u64)>) }
    impl metrics::Value: Debug, Send, Sync;

    fn records::make_private(&Path) -> anyhow::Result<()>;
    fn records::names(&Path, &str) -> Vec<Name>;
    fn records::now() -> u64;
    fn records::read(&Path) -> anyhow::Result<Implementor>;
    fn records::remove(&Path) -> anyhow::Result<()>;

    impl records::Records: Debug, Send, Sync;
    fn records::Records::open(PathBuf) -> anyhow::Result<records::Records>;
    fn records::Records::has(&records::Records, &Name) -> bool;
    fn records::Records::load(&records::Records) -> Vec<(Name, Implementor)>;
    fn records::Records::save(&records::Records, &Name, &Implementor) -> anyhow::Result<()>;
    fn records::Records::remove(&records::Records, &Name) -> anyhow::Result<()>;

    fn systemd::bind(&Path) -> anyhow::Result<UnixListener>;
    fn systemd::forget(&str);
    fn systemd::keep(&str, BorrowedFd<'_>) -> anyhow::Result<()>;
    fn systemd::keep_watch(fn()) -> !;

    impl systemd::Inherited: Debug, Send, Sync;
    fn systemd::Inherited::start(&str, &Path) -> anyhow::Result<systemd::Inherited>;
    fn systemd::Inherited::take(&mut systemd::Inherited, &str) -> Option<OwnedFd>;
    fn systemd::Inherited::listen(&mut systemd::Inherited, &Path) -> anyhow::Result<UnixListener>;
    fn systemd::Inherited::ready(systemd::Inherited) -> anyhow::Result<()>;

    fn wire::receive(&UnixStream) -> anyhow::Result<Option<(String, Vec<OwnedFd>)>>;
    fn wire::send(&UnixStream, &String, &[BorrowedFd<'_>]) -> anyhow::Result<()>;
}

/// It has only what the trait asked for, and stands for any type that implements it.
#[derive(serde::Serialize, serde::Deserialize)]
struct Implementor;

impl records::Record for Implementor {
    const FORMAT: &str = "";
    const VERSION: u32 = 1;
}
