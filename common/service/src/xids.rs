//! The GPUs on which NVIDIA's driver has reported a critical error, an Xid. sysfsd makes a file for
//! each, and an operator who has reset the GPU removes it.

use std::fs;
use std::path::PathBuf;

use crate::config::Config;

/// The directory of those files. Each has its GPU's bus id as its name, and holds the Xid.
pub fn dir(config: &Config) -> PathBuf {
    config.run_dir.join("xids")
}

/// What has happened to the GPU with this bus id, and the cure.
pub fn fault(config: &Config, gpu: &str) -> Option<String> {
    let file = dir(config).join(gpu);
    let xid = fs::read_to_string(&file).ok()?;
    let (xid, file) = (xid.trim(), file.display());
    Some(format!("the GPU {gpu} has had Xid {xid}; reset it, and then remove {file}"))
}
