use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::str::FromStr;

use nix::errno::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use topology::*;

api! {
    const PRESETS: &[Preset];
    type Value = Result<Vec<u8>, Errno>;
    fn capture(&Path, &Selection) -> Result<Machine, Error>;
    fn diff(&Snapshot, &Snapshot, bool, bool) -> Vec<Change>;
    fn load(&Path, &Selection) -> Result<Machine, Error>;
    fn load_probed(&Path, &Selection, &[Gpu]) -> Result<Machine, Error>;
    fn plain_xml(&str) -> Result<String, Error>;
    fn read_text(&Path) -> Result<String, Error>;
    fn read_text_within(&Path, usize) -> Result<String, Error>;
    fn read_yaml(&Path, &'static str, u32) -> Result<String, Error>;
    fn save(&Path, &[u8]) -> Result<(), Error>;

    enum Arch { X86, Arm, Power, .. }
    impl Arch: Copy, Debug, Default, DeserializeOwned, Display, Eq, Send, Serialize, Sync,
        TryFrom<String>;
    impl String: From<Arch>;

    struct Attribute { mode: u16, value: Value, .. }
    impl Attribute: Clone, Debug, Eq, Send, Sync;

    impl BusId: Copy, Debug, DeserializeOwned, Display, FromStr, Hash, Ord, Send, Serialize, Sync,
        TryFrom<String>;
    impl String: From<BusId>;

    struct C2c { count: u32, megabytes: u32 }
    impl C2c: Copy, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    struct Change {
        subject: String, property: Option<String>, before: Option<String>, after: Option<String>, ..
    }
    impl Change: Clone, Debug, Eq, Send, Serialize, Sync;

    struct ComputeCapability { 0: u32 }
    impl ComputeCapability: Copy, Debug, DeserializeOwned, Display, Ord, Send, Serialize, Sync,
        TryFrom<String>;
    impl String: From<ComputeCapability>;

    enum Content { Dir(Vec<InodeNumber>), File(Attribute), Link(String) }
    impl Content: Clone, Debug, Eq, Send, Sync;

    struct Cpu {
        arch: Arch, vendor: Option<String>, family: Option<u16>, model: Option<u16>,
        name: Option<String>, ..
    }
    impl Cpu: Clone, Debug, Default, DeserializeOwned, Display, Eq, Send, Serialize, Sync;
    fn Cpu::nccl_family(&Cpu) -> Option<u32>;

    struct DeviceNumber { major: u32, minor: u32 }
    impl DeviceNumber: Copy, Debug, DeserializeOwned, Display, Eq, Hash, Send, Serialize, Sync;
    fn DeviceNumber::parse(&str) -> Option<DeviceNumber>;
    fn DeviceNumber::raw(DeviceNumber) -> u64;

    impl Error: Send, Sync, std::error::Error;

    struct Finding {
        severity: Severity, code: &'static str, subjects: Vec<String>, cause: String, cure: String,
        ..
    }
    impl Finding: Clone, Debug, Eq, Send, Serialize, Sync;
    fn Finding::new(Severity, &'static str, String, String) -> Finding;
    fn Finding::about(Finding, Vec<String>) -> Option<Finding>;

    struct Gpu {
        bus_id: BusId, minor: Option<Minor>, uuid: Option<String>, model: Option<String>,
        compute_capability: Option<ComputeCapability>, nvlinks: Option<Vec<NvLinks>>,
        c2c: Option<C2c>, gpudirect: Option<bool>, ..
    }
    impl Gpu: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;
    fn Gpu::new(BusId) -> Gpu;
    fn Gpu::name(&Gpu) -> String;
    fn Gpu::add_nvlinks(&mut Gpu, Option<BusId>, u16);
    fn Gpu::nvlinks_to(&Gpu, Option<BusId>) -> u32;

    struct Inode {
        number: InodeNumber, parent: InodeNumber, name: String, content: Content, in_ports: bool, ..
    }
    impl Inode: Clone, Debug, Eq, Send, Sync;

    struct InodeNumber { 0: u64 }
    impl InodeNumber: Copy, Debug, Hash, Ord, Send, Sync;
    const InodeNumber::ROOT: InodeNumber;
    fn InodeNumber::of(&str) -> InodeNumber;

    struct Link { generation: u32, lanes: u32, .. }
    impl Link: Copy, Debug, Display, Eq, Send, Serialize, Sync;
    fn Link::gigabytes(Link) -> f64;

    impl LiveSysfs: Debug, From<OwnedFd>, Send, Sync;
    fn LiveSysfs::open(&Path) -> Result<LiveSysfs, Error>;
    fn LiveSysfs::read(&LiveSysfs, &str) -> Value;

    struct Machine { snapshot: Snapshot, live: Option<LiveSysfs>, warnings: Vec<String>, .. }
    impl Machine: Debug, Send, Sync;
    fn Machine::check(&Machine, &survey::Survey) -> Vec<Finding>;
    fn Machine::check_as_served(&Machine, &survey::Survey) -> Vec<Finding>;
    fn Machine::set_port(&mut Machine, &str, bool) -> Result<(), Error>;
    fn Machine::narrow(&mut Machine, &Narrowing) -> Result<(), Error>;

    struct Minor { 0: u32 }
    impl Minor: Copy, Debug, DeserializeOwned, Hash, Ord, Send, Serialize, Sync;

    impl Narrowing: Clone, Debug, FromStr, Send, Sync;

    struct NvLinks { gpu: Option<BusId>, count: u16, .. }
    impl NvLinks: Copy, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    struct Preset { name: &'static str, text: &'static str, .. }
    impl Preset: Copy, Debug, Send, Sync;
    fn Preset::summary(&Preset) -> &'static str;
    fn Preset::named(&str) -> Option<Preset>;

    impl Selection: Clone, Debug, Default, Send, Sync;
    fn Selection::gpus(Selection, Vec<String>) -> Selection;
    fn Selection::nics(Selection, Vec<String>) -> Selection;
    fn Selection::without(Selection, Vec<String>) -> Selection;
    fn Selection::all_pci(Selection, bool) -> Selection;

    enum Severity { Error, Warning, Note }
    impl Severity: Copy, Debug, Display, Ord, Send, Serialize, Sync;

    impl Snapshot: Clone, Debug, PartialEq, Send, Sync;
    fn Snapshot::to_yaml(&Snapshot) -> Result<String, Error>;
    fn Snapshot::save(&Snapshot, &Path) -> Result<(), Error>;
    fn Snapshot::select(Snapshot, &Selection) -> Result<Snapshot, Error>;
    fn Snapshot::gpus(&Snapshot) -> &[Gpu];
    fn Snapshot::cpu(&Snapshot) -> Option<&Cpu>;
    fn Snapshot::assumed(&Snapshot) -> &[String];
    fn Snapshot::separate_vfs(&mut Snapshot);
    fn Snapshot::ibdevs(&Snapshot) -> impl Iterator<Item = &str>;
    fn Snapshot::verbs_devices(&Snapshot) -> Vec<VerbsDevice>;
    fn Snapshot::pci_id(&Snapshot, BusId) -> Option<String>;
    fn Snapshot::rename(&mut Snapshot, &[(VerbsDevice, String)]) -> Result<(), Error>;
    fn Snapshot::rdma_cm(&Snapshot) -> Option<DeviceNumber>;
    fn Snapshot::renumber(&mut Snapshot, &VerbsDevice, DeviceNumber);
    fn Snapshot::from_yaml(&str) -> Result<Snapshot, Error>;

    impl Tree: Clone, Debug, Eq, Send, Sync;
    const Tree::COVERED: [&str; 6];
    fn Tree::for_container(Snapshot, bool) -> Tree;
    fn Tree::net_dirs(&Tree) -> &[String];
    fn Tree::render(Snapshot) -> Tree;
    fn Tree::get(&Tree, InodeNumber) -> Option<&Inode>;
    fn Tree::lookup(&Tree, InodeNumber, &str) -> Option<&Inode>;
    fn Tree::find(&Tree, &str) -> Option<&Inode>;
    fn Tree::entries(&Tree, &str) -> impl Iterator<Item = &Inode>;
    fn Tree::path(&Tree, &Inode) -> String;
    fn Tree::inodes(&Tree) -> impl Iterator<Item = &Inode>;
    fn Tree::ports(&Tree) -> &[String];

    struct VerbsDevice {
        name: String, number: Option<DeviceNumber>, ibdev: Option<String>, guid: Option<String>,
        bus_id: Option<BusId>, ..
    }
    impl VerbsDevice: Clone, Debug, Eq, Send, Sync;

    enum netdevs::Entry { Dir, File(u16), Link(String) }
    impl netdevs::Entry: Clone, Debug, Eq, Send, Sync;

    struct netdevs::Netdevs { tree: &Tree, sysfs: &LiveSysfs }
    impl netdevs::Netdevs<'_>: Copy, Debug, Send, Sync;
    fn netdevs::Netdevs::find(&netdevs::Netdevs<'_>, &str) -> Option<netdevs::Entry>;
    fn netdevs::Netdevs::list(&netdevs::Netdevs<'_>, &str) -> Vec<(String, netdevs::Entry)>;
    fn netdevs::Netdevs::read(&netdevs::Netdevs<'_>, &str) -> Value;
    fn netdevs::Netdevs::search(&netdevs::Netdevs<'_>, fn(&str) -> bool) -> Option<String>;

    fn remap::pair(&[Implementor], &[Implementor], &[(&str, &str)])
        -> Result<Vec<(&Implementor, &Implementor)>, Error>;

    fn remap::Device::order(&Implementor) -> u32;
    fn remap::Device::identity(&Implementor) -> String;
    fn remap::Device::model(&Implementor) -> &str;
    fn remap::Device::is_called(&Implementor, &str) -> bool;
    fn remap::Device::label(&Implementor) -> String;
    fn remap::Device::flaw(&Implementor) -> Option<String>;

    struct remap::GpuRecord {
        minor: Minor, host_minor: Minor, pci_id: String, bus_id: BusId, gpu_id: u32,
        device_instance: u32, subdevice_instance: u32, uuid: String,
    }
    impl remap::GpuRecord: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync, remap::Device;

    struct remap::JobRecord { streams: [Option<String>; 3], spare_pid: u32 }
    impl remap::JobRecord: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync;

    struct remap::Manifest {
        driver: Option<String>, capabilities: Vec<String>, gpus: Vec<remap::GpuRecord>,
        nics: Vec<remap::NicRecord>, job: Option<remap::JobRecord>, ..
    }
    impl remap::Manifest: Clone, Debug, Default, Eq, Send, Sync;
    fn remap::Manifest::load(&Path) -> Result<remap::Manifest, Error>;
    fn remap::Manifest::save(&remap::Manifest, &Path) -> Result<(), Error>;
    fn remap::Manifest::to_json(&remap::Manifest) -> Result<String, Error>;
    fn remap::Manifest::from_json(&str) -> Result<remap::Manifest, Error>;

    struct remap::NicRecord {
        node: String, number: DeviceNumber, host_node: String, ibdev: String, guid: Option<String>,
        pci_id: Option<String>,
    }
    impl remap::NicRecord: Clone, Debug, DeserializeOwned, Eq, Send, Serialize, Sync, remap::Device;

    struct survey::Device {
        bus_id: BusId, kind: survey::DeviceKind, names: Vec<String>, seat: survey::Seat,
        devices: Vec<survey::Device>, ..
    }
    impl survey::Device: Clone, Debug, Send, Serialize, Sync;

    enum survey::DeviceKind { Switch, Gpu, Nic, NvSwitch, Other, .. }
    impl survey::DeviceKind: Copy, Debug, Eq, Send, Serialize, Sync;

    struct survey::GpuDirect { peermem: bool, dma_buf: Option<bool>, .. }
    impl survey::GpuDirect: Copy, Debug, Eq, Send, Serialize, Sync;

    struct survey::GpuEntry {
        name: String, gpu: Gpu, seat: survey::Seat, cpus: Option<String>,
        to_gpus: Vec<survey::Path>, to_nics: Vec<survey::Path>, ..
    }
    impl survey::GpuEntry: Clone, Debug, Send, Serialize, Sync;
    fn survey::GpuEntry::is_nvidia(&survey::GpuEntry) -> bool;
    fn survey::GpuEntry::has_gpudirect(&survey::GpuEntry) -> bool;
    fn survey::GpuEntry::nearest(&survey::GpuEntry, &[survey::Nic])
        -> Option<(survey::Path, Vec<&survey::Nic>)>;

    struct survey::Nic {
        name: String, bus_id: Option<BusId>, seat: Option<survey::Seat>, efa: bool,
        uverbs: Option<String>, guid: Option<String>, firmware: Option<String>,
        ports: Vec<survey::Port>, ..
    }
    impl survey::Nic: Clone, Debug, Send, Serialize, Sync;
    fn survey::Nic::is_up(&survey::Nic) -> bool;

    struct survey::NumaNode {
        id: Option<u32>, cpus: String, memory_gib: Option<u64>, devices: Vec<survey::Device>, ..
    }
    impl survey::NumaNode: Clone, Debug, Default, Send, Serialize, Sync;
    fn survey::NumaNode::walk(&survey::NumaNode) -> Vec<(&survey::Device, Option<&survey::Device>)>;

    enum survey::Path { Itself, NvLink(u32), Pix, Pxb, Phb, Node, Sys, .. }
    impl survey::Path: Copy, Debug, Display, Ord, Send, Serialize, Sync;
    fn survey::Path::meaning(survey::Path) -> &'static str;

    struct survey::Port { number: u32, state: String, link_layer: String, gbps: f64, .. }
    impl survey::Port: Clone, Debug, Send, Serialize, Sync;
    fn survey::Port::is_up(&survey::Port) -> bool;

    struct survey::Seat {
        pci_id: String, product: String, numa_node: Option<u32>, link: Option<Link>,
        degraded_link: Option<Link>, ..
    }
    impl survey::Seat: Clone, Debug, Send, Serialize, Sync;

    struct survey::Survey {
        product: Option<String>, cpu: Option<Cpu>, gpudirect: survey::GpuDirect,
        nodes: Vec<survey::NumaNode>, gpus: Vec<survey::GpuEntry>, nics: Vec<survey::Nic>,
        separate_vfs: bool, assumed: Vec<String>, ..
    }
    impl survey::Survey: Clone, Debug, Send, Serialize, Sync;
    fn survey::Survey::of(&Snapshot, bool) -> survey::Survey;
}

/// It has only what the trait asked for, and stands for any type that implements it.
struct Implementor;

impl remap::Device for Implementor {
    const KIND: &'static str = "";
    const IS_UNIFORM: bool = false;
    methods! {
        fn order(&self) -> u32;
        fn identity(&self) -> String;
        fn model(&self) -> &str;
        fn is_called(&self, &str) -> bool;
        fn label(&self) -> String;
    }
}
