use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use nccl::*;
use serde::Serialize;

api! {
    fn find(Option<&Path>) -> anyhow::Result<PathBuf>;
    fn link(&Path) -> anyhow::Result<PathBuf>;

    struct Channel { nic_in: Option<String>, gpus: Vec<String>, nic_out: Option<String>, .. }
    impl Channel: Debug, Eq, Send, Serialize, Sync;

    struct Graph {
        algorithm: &'static str, gigabytes_within: f64, gigabytes_between: f64, path_within: String,
        path_between: String, channels: Vec<Channel>, ..
    }
    impl Graph: Debug, Send, Serialize, Sync;

    struct Outcome {
        version: String, nodes: u32, network: Option<String>, settings: BTreeMap<String, String>,
        graphs: Vec<Graph>, gpus: Vec<Rank>, warnings: Vec<String>, ..
    }
    impl Outcome: Debug, Send, Serialize, Sync;

    struct Rank {
        name: String, bus_id: topology::BusId, nics: Vec<Route>, to_gpus: Vec<Route>,
        to_nics: Vec<Route>, ..
    }
    impl Rank: Debug, Send, Serialize, Sync;

    struct Route { to: String, path: String, gigabytes: f64, .. }
    impl Route: Clone, Debug, Send, Serialize, Sync;

    struct Trial { assumed: Vec<String>, .. }
    impl Trial: Debug, Send, Sync;
    fn Trial::new(&topology::survey::Survey, u32, u32) -> anyhow::Result<Trial>;
    fn Trial::argv(&Trial, &Path) -> Vec<OsString>;
    fn Trial::prepare(&Trial, &mut std::process::Command);
    fn Trial::topology(&Trial) -> Option<String>;
    fn Trial::graph(&Trial) -> Option<String>;
    fn Trial::log(&Trial) -> String;
    fn Trial::progress(&Trial) -> String;
    fn Trial::outcome(&Trial, u8) -> anyhow::Result<Outcome>;
}
