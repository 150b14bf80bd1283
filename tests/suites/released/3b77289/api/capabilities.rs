use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use capabilities::nvidia::Kind as _;
use capabilities::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

api! {
    impl Capabilities: Copy, Debug, Default, Display, Eq, FromIterator<Capability>, FromStr, Send,
        Sync;
    const Capabilities::ALL: Capabilities;
    fn Capabilities::with(Capabilities, Capability) -> Capabilities;
    fn Capabilities::has(Capabilities, Capability) -> bool;
    fn Capabilities::for_nic(Capabilities) -> Capabilities;
    fn Capabilities::for_gpu(Capabilities, Capabilities) -> Capabilities;
    fn Capabilities::iter(Capabilities) -> impl Iterator<Item = Capability>;

    enum Capability {
        VerbsQuery, Verbs, VerbsRaw, VerbsDevx, Utility, Compute, Graphics, Video, Display, Ngx,
        Compat32, Profiling, FabricImexMgmt, Rdma, ..
    }
    impl Capability: Copy, Debug, Display, Eq, FromStr, Hash, Send, Sync;
    fn Capability::adds_nothing(Capability) -> bool;
    fn Capability::is_privileged(Capability) -> bool;

    struct Decision { request: Cow<'_, str>, verdict: Verdict, .. }
    impl Decision: Clone, Debug, Eq, Send, Sync;

    enum Denial {
        Lacks(Capability), UnknownIoctl, UnknownMethod, UnknownCommand, Malformed(&'static str),
        Unreadable, Unsealed { part: &'static str, flaw: &'static str }, Unsealable, ..
    }
    impl Denial: Copy, Debug, Display, Eq, Send, Sync;
    fn Denial::errno(Denial) -> i32;

    enum Driver { Verbs, .. }
    impl Driver: Copy, Debug, Eq, Send, Sync;
    fn Driver::ioctls(Driver) -> &'static [u32];
    fn Driver::decide(Driver, Capabilities, Ioctl, &dyn Memory) -> Decision;
    fn Driver::apply(Driver, Policy, Ioctl, &dyn Memory) -> Decision;

    struct Ioctl { number: u32, argument: u64 }
    impl Ioctl: Copy, Debug, Eq, Send, Sync;

    fn Memory::read(&Implementor, u64, &mut [u8]) -> bool;
    fn Memory::sealed_bytes(&Implementor, u64) -> Result<u64, &'static str>;

    struct Policy { granted: Capabilities, allow_unsealed: bool, privileged_uc: bool, .. }
    impl Policy: Copy, Debug, Eq, Send, Sync;
    fn Policy::new(Capabilities) -> Policy;
    fn Policy::unsealed(Policy) -> Policy;

    enum Verdict { Deny(Denial), InCaller }
    impl Verdict: Copy, Debug, Eq, Send, Sync;

    const nvidia::MAX_BUFFER: usize;
    const nvidia::MAX_BUFFERS: usize;
    fn nvidia::built_in(u32) -> impl Iterator<Item = nvidia::Table>;
    fn nvidia::built_in_branches() -> Vec<u32>;

    impl nvidia::Abi: Debug, Send, Sync;
    fn nvidia::Abi::new(nvidia::Table) -> Result<nvidia::Abi, String>;
    fn nvidia::Abi::withheld(&nvidia::Abi) -> impl Iterator<Item = (&str, &str)>;
    fn nvidia::Abi::trapped(&nvidia::Abi) -> BTreeSet<nvidia::Numbers>;
    fn nvidia::Abi::forwarded(&nvidia::Abi, Capabilities) -> BTreeSet<nvidia::Numbers>;
    fn nvidia::Abi::proof(&nvidia::Abi, u32) -> Option<nvidia::Call<'_>>;
    fn nvidia::Abi::survey(&nvidia::Abi, &[u32], fn(&mut nvidia::Call<'_>) -> Result<(), String>)
        -> Result<Vec<nvidia::Gpu>, String>;

    enum nvidia::Answer { Errno(i32), Status { address: u64, status: u32 } }
    impl nvidia::Answer: Copy, Debug, Eq, Send, Sync;

    impl nvidia::Call<'_>: Debug, Send, Sync;
    fn nvidia::Call::number(&nvidia::Call<'_>) -> u32;
    fn nvidia::Call::clients(&nvidia::Call<'_>) -> &[u32];
    fn nvidia::Call::fds(&nvidia::Call<'_>) -> impl Iterator<Item = nvidia::Fd>;
    fn nvidia::Call::effect(&nvidia::Call<'_>) -> nvidia::Effect;
    fn nvidia::Call::needs_profile(&nvidia::Call<'_>) -> bool;
    fn nvidia::Call::replace_fds(&mut nvidia::Call<'_>, std::vec::IntoIter<Option<i32>>);
    fn nvidia::Call::buffers(&mut nvidia::Call<'_>) -> impl Iterator<Item = &mut [u8]>;
    fn nvidia::Call::link(&mut nvidia::Call<'_>, fn(usize, usize) -> u64);
    fn nvidia::Call::status(&nvidia::Call<'_>) -> Option<u32>;
    fn nvidia::Call::made(&nvidia::Call<'_>) -> Option<u32>;
    fn nvidia::Call::refusal(&nvidia::Call<'_>, nvidia::Denial) -> nvidia::Answer;
    fn nvidia::Call::finish(nvidia::Call<'_>) -> nvidia::Reply;

    struct nvidia::Decision {
        request: Cow<'_, str>, needs: &'static [Capability], verdict: nvidia::Verdict<'_>, ..
    }
    impl nvidia::Decision<'_>: Debug, Send, Sync;

    enum nvidia::Denial {
        Lacks(&'static [Capability]), Unknown, Withheld, ForeignGpu, ForeignClient, NeedsProfile,
        Size, Field(&'static str), Unreadable, ..
    }
    impl nvidia::Denial: Copy, Debug, Display, Eq, Send, Sync;

    enum nvidia::Effect { None, NewClient, FreesClient(u32), NewDmaBuf, .. }
    impl nvidia::Effect: Copy, Debug, Eq, Send, Sync;

    struct nvidia::Entry { number: u32, takes: Option<String>, sizes: Option<Vec<u32>>, .. }
    impl nvidia::Entry: Clone, Debug, Default, DeserializeOwned, Eq, Send, Serialize, Sync;

    struct nvidia::Fd { number: i32, kind: nvidia::FdKind, .. }
    impl nvidia::Fd: Copy, Debug, Eq, Send, Sync;

    enum nvidia::FdKind { Device, Mapped, Foreign, .. }
    impl nvidia::FdKind: Copy, Debug, Eq, Send, Sync;

    struct nvidia::Field { at: usize, size: usize, arrays: Vec<(usize, usize)>, pointer: bool, .. }
    impl nvidia::Field: Clone, Debug, Default, DeserializeOwned, Eq, Send, Serialize, Sync;

    impl nvidia::Filter: Debug, Send, Sync;
    fn nvidia::Filter::gpus(&nvidia::Filter) -> &[nvidia::Gpu];
    fn nvidia::Filter::new(nvidia::Abi, Capabilities, Vec<nvidia::Gpu>) -> nvidia::Filter;
    fn nvidia::Filter::abi(&nvidia::Filter) -> &nvidia::Abi;
    fn nvidia::Filter::decide(&nvidia::Filter, nvidia::Node, Ioctl, &dyn Memory)
        -> nvidia::Decision<'_>;

    struct nvidia::Gpu {
        minor: u32, id: u32, instance: u32, subdevice: u32, uuid: [u8; 16], seen_minor: u32,
        seen_instance: u32, ..
    }
    impl nvidia::Gpu: Copy, Debug, Eq, Send, Sync;

    struct nvidia::Layout { size: usize, digest: u32, fields: BTreeMap<String, nvidia::Field>, .. }
    impl nvidia::Layout: Clone, Debug, Default, DeserializeOwned, Eq, Send, Serialize, Sync;

    enum nvidia::Node { Control, Gpu, Uvm, .. }
    impl nvidia::Node: Copy, Debug, Eq, Send, Sync;

    struct nvidia::Numbers { mask: u32, value: u32, any_of: u32, .. }
    impl nvidia::Numbers: Copy, Debug, Ord, Send, Sync;
    fn nvidia::Numbers::contains(nvidia::Numbers, u32) -> bool;

    struct nvidia::Reply { writes: Vec<(u64, Vec<u8>)>, dma_buf: Option<(u64, nvidia::Answer)>, .. }
    impl nvidia::Reply: Debug, Send, Sync;

    struct nvidia::Table {
        drivers: Vec<nvidia::Version>, constants: BTreeMap<String, u32>,
        structs: BTreeMap<String, nvidia::Layout>, ..
    }
    impl nvidia::Table: Clone, Debug, Default, DeserializeOwned, Eq, Send, Sync;
    fn nvidia::Table::entries(&nvidia::Table, nvidia::policy::Kind)
        -> &BTreeMap<String, nvidia::Entry>;
    fn nvidia::Table::entries_mut(&mut nvidia::Table, nvidia::policy::Kind)
        -> &mut BTreeMap<String, nvidia::Entry>;
    fn nvidia::Table::has_figures_of(&nvidia::Table, &nvidia::Table) -> bool;
    fn nvidia::Table::parse(&[u8]) -> Result<nvidia::Table, String>;
    fn nvidia::Table::to_json(&nvidia::Table) -> String;

    enum nvidia::Verdict {
        Deny(nvidia::Denial, nvidia::Answer), Forward(nvidia::Call<'_>), InCaller(nvidia::Call<'_>),
    }
    impl nvidia::Verdict<'_>: Debug, Send, Sync;

    impl nvidia::Version: Clone, Debug, DeserializeOwned, Display, FromStr, Ord, Send, Serialize,
        Sync, TryFrom<String>;
    fn nvidia::Version::branch(&nvidia::Version) -> u32;
    impl String: From<nvidia::Version>;

    const nvidia::policy::CONSTANTS: &[&str];
    fn nvidia::policy::is_suspect(&str) -> bool;

    enum nvidia::policy::Kind { Escape, Uvm, Control, Class }
    impl nvidia::policy::Kind: Copy, Debug, Display, Hash, Ord, Send, Sync;
    const nvidia::policy::Kind::ALL: [nvidia::policy::Kind; 4];
    fn nvidia::policy::Kind::rules(nvidia::policy::Kind) -> &'static [nvidia::policy::Rule];

    impl nvidia::policy::Rule: Copy, Debug, Send, Sync;
    fn nvidia::policy::Rule::name(&nvidia::policy::Rule) -> &'static str;
    fn nvidia::policy::Rule::takes(&nvidia::policy::Rule) -> Option<&'static str>;
    fn nvidia::policy::Rule::pointees(&nvidia::policy::Rule) -> impl Iterator<Item = &'static str>;
    fn nvidia::policy::Rule::constants(&nvidia::policy::Rule) -> impl Iterator<Item = &'static str>;
    fn nvidia::policy::Rule::mentions(&nvidia::policy::Rule, &str) -> bool;
}

/// It has only what the trait asked for, and stands for any type that implements it.
struct Implementor;

impl Memory for Implementor {
    methods! { fn read(&self, u64, &mut [u8]) -> bool; }
}
