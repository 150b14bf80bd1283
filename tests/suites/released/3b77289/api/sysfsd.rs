use std::fmt::Debug;
use std::path::Path;

use fuser::BackgroundSession;
use sysfsd::*;

api! {
    fn node_names(&topology::Tree) -> Vec<String>;
    fn refuse_rdma_netlink() -> launch::seccomp::Rule;

    impl Mounts: Debug, Send, Sync;
    fn Mounts::is_this_host(&Mounts) -> bool;
    fn Mounts::attach(&Mounts, &Path) -> anyhow::Result<()>;
    fn Mounts::attach_at_once(&Mounts, &Path) -> anyhow::Result<()>;
    fn Mounts::cover_sys(&Mounts, Option<launch::mounts::Detached>, &mut std::process::Command)
        -> anyhow::Result<()>;

    impl Server: Send, Sync;
    fn Server::start(Server) -> anyhow::Result<Vec<BackgroundSession>>;

    impl View: Debug, Send, Sync;
    fn View::new(topology::Machine) -> View;
    fn View::tree(&View) -> &topology::Tree;
    fn View::connect(View) -> anyhow::Result<(Mounts, Server)>;
    fn View::mount_as_user(View, &Path) -> anyhow::Result<BackgroundSession>;

    fn daemon::assemble() -> anyhow::Result<u8>;
    fn daemon::check(&service::config::Config) -> anyhow::Result<()>;
    fn daemon::serve(&service::config::Config) -> anyhow::Result<u8>;
}
