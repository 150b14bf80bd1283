//! `gpugate.json`, which lies among CRIU's images and says what they leave out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use capabilities::Isolation;
use serde::{Deserialize, Serialize};
use service::{Name, records};

const FILE: &str = "gpugate.json";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DumpRecord {
    /// The processes whose GPU state the save has put away, by their pids in the job.
    pub(crate) cuda_pids: Vec<u32>,
    /// A job of `cused run` has none.
    pub(crate) container: Option<ContainerRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ContainerRecord {
    /// The lease that it had, or the first of several.
    pub(crate) lease: Name,
    pub(crate) isolation: Isolation,
    pub(crate) withhold_rdma_cm: bool,
    /// Where the hook had bound each of the driver's files, with that file's own name.
    pub(crate) driver_files: BTreeMap<PathBuf, String>,
    /// Whether the loader's cache was a mount, whose bytes are then among the images.
    pub(crate) has_ld_cache: bool,
}

impl records::Record for DumpRecord {
    const FORMAT: &str = "gpugate-dump";
    const VERSION: u32 = 1;
}

impl DumpRecord {
    /// Images of the first release have none, nor do those of a container without a lease.
    pub(crate) fn load(images: &Path) -> Result<Self> {
        let file = images.join(FILE);
        if file.exists() { records::read(&file) } else { Ok(Self::default()) }
    }

    pub(crate) fn save(&self, images: &Path) -> Result<()> {
        records::write(&images.join(FILE), self)
    }
}

#[test]
fn each_version_opens() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/dump-v1");
    let DumpRecord { cuda_pids, container } = DumpRecord::load(sample.as_ref()).unwrap();
    let container = container.unwrap();
    assert_eq!((cuda_pids, container.lease.as_str()), (vec![1], "job"));
    let libcuda = &container.driver_files[Path::new("/usr/lib64/libcuda.so.1")];
    assert_eq!((&**libcuda, container.isolation), ("libcuda.so.595.45.04", Isolation::Strict));
}
