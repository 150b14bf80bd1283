use std::ffi::{OsString, c_long};
use std::fmt::Debug;
use std::hash::Hash;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use launch::mounts::MountAttrFlags as _;
use launch::*;
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use rustix::mount::MountAttrFlags;
use rustix::thread::CapabilitySet;

api! {
    const FAILED: u8;

    impl Job: Debug, Send, Sync;
    fn Job::start(&[OsString], &Implementor, u8) -> anyhow::Result<(Job, u8)>;
    fn Job::wait(Job) -> anyhow::Result<u8>;

    fn Sandbox::enter(&Implementor, &mut std::process::Command) -> anyhow::Result<()>;
    fn Sandbox::adopt(&Implementor) -> anyhow::Result<Option<Pid>>;
    fn Sandbox::clean_up(&Implementor);

    fn heap::keep_small();
    fn heap::trim();

    fn kernel::is_at_least(&str) -> bool;

    fn logging::init(&'static str);
    fn logging::name_subject(String);

    fn manual::write(clap::Command, &Path) -> anyhow::Result<u8>;

    fn mounts::enter_private_namespace() -> anyhow::Result<()>;
    fn mounts::gain_right_to_mount() -> anyhow::Result<()>;
    fn mounts::is_mount_point(&Path) -> bool;
    fn mounts::may_mount() -> bool;
    fn mounts::shadow(&Path, &[&str]) -> anyhow::Result<()>;

    impl mounts::Detached: AsFd, Debug, From<OwnedFd>, Send, Sync;
    fn mounts::Detached::new(&str, &[&str], MountAttrFlags) -> anyhow::Result<mounts::Detached>;
    fn mounts::Detached::tmpfs() -> anyhow::Result<mounts::Detached>;
    fn mounts::Detached::copy_of(&Path) -> anyhow::Result<mounts::Detached>;
    fn mounts::Detached::copy_if_present(&Path) -> anyhow::Result<Option<mounts::Detached>>;
    fn mounts::Detached::attach(&mounts::Detached, &Path) -> anyhow::Result<()>;
    fn mounts::Detached::attach_on(&mounts::Detached, OwnedFd) -> anyhow::Result<()>;
    fn mounts::Detached::attach_new(&mounts::Detached, &Path) -> anyhow::Result<()>;
    fn mounts::Detached::read_only(mounts::Detached) -> anyhow::Result<mounts::Detached>;
    fn mounts::Detached::private(mounts::Detached) -> anyhow::Result<mounts::Detached>;
    impl OwnedFd: From<mounts::Detached>;

    fn network::enter_private_namespace() -> anyhow::Result<()>;

    fn privileges::is_root() -> bool;
    fn privileges::keep_only(CapabilitySet) -> std::io::Result<()>;
    fn privileges::raise_file_limit() -> std::io::Result<()>;

    fn process::before_exec(&mut std::process::Command, fn() -> std::io::Result<()>);
    fn process::fork(u8, fn() -> anyhow::Result<u8>) -> anyhow::Result<(process::Child, u8)>;
    fn process::hold_signals() -> anyhow::Result<(SigSet, SigSet)>;

    impl process::Child: Debug, Send, Sync;
    fn process::Child::wait(&process::Child) -> anyhow::Result<u8>;
    fn process::Child::try_wait(&process::Child) -> anyhow::Result<Option<u8>>;

    struct procfs::Task { 0: i32 }
    impl procfs::Task: Copy, Debug, Eq, Hash, Send, Sync;
    fn procfs::Task::all() -> impl Iterator<Item = procfs::Task>;
    fn procfs::Task::path(procfs::Task, &str) -> PathBuf;
    fn procfs::Task::text(procfs::Task, &str) -> String;
    fn procfs::Task::field(procfs::Task, &str, &str) -> Option<String>;
    fn procfs::Task::state(procfs::Task) -> Option<char>;
    fn procfs::Task::parent(procfs::Task) -> Option<procfs::Task>;
    fn procfs::Task::started(procfs::Task) -> Option<u64>;
    fn procfs::Task::leader(procfs::Task) -> Option<procfs::Task>;
    fn procfs::Task::inner(procfs::Task, &str) -> Option<u32>;
    fn procfs::Task::threads(procfs::Task) -> impl Iterator<Item = procfs::Task>;
    fn procfs::Task::descriptors(procfs::Task) -> impl Iterator<Item = i32>;
    fn procfs::Task::link(procfs::Task, &str) -> Option<String>;

    fn seccomp::install(&[seccomp::Rule], seccomp::Action) -> anyhow::Result<Option<OwnedFd>>;

    enum seccomp::Action { Allow, Refuse(Errno), Notify }
    impl seccomp::Action: Copy, Debug, Eq, Send, Sync;

    impl seccomp::Program: Debug, Send, Sync;
    fn seccomp::Program::new(&[seccomp::Rule], seccomp::Action) -> seccomp::Program;
    fn seccomp::Program::to_bytes(&seccomp::Program) -> Vec<u8>;

    impl seccomp::Rule: Clone, Debug, Send, Sync;
    fn seccomp::Rule::new(c_long, seccomp::Action) -> seccomp::Rule;
    fn seccomp::Rule::for_every_call(seccomp::Action) -> seccomp::Rule;
    fn seccomp::Rule::equal(seccomp::Rule, usize, u32) -> seccomp::Rule;
    fn seccomp::Rule::masked(seccomp::Rule, usize, u32, u32) -> seccomp::Rule;
    fn seccomp::Rule::any_bit(seccomp::Rule, usize, u32) -> seccomp::Rule;
}

/// It has only what the trait asked for, and stands for any type that implements it.
struct Implementor;

impl Sandbox for Implementor {
    const PID_NAMESPACE: bool = false;
    methods! { fn enter(&self, &mut std::process::Command) -> anyhow::Result<()>; }
}
