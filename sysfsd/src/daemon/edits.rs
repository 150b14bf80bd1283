//! The mounts, nodes and variables that give a mounted view to a container.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use launch::selinux;
use rustix::fs::{major, minor};
use service::{Edits, Node};
use topology::{DeviceNumber, Snapshot, Tree};

use crate::fs::readers;

/// A mount on `/sys` itself would hide the container's `/sys/fs/cgroup`.
pub(super) fn of_view(dir: &Path, is_this_host: bool) -> Edits {
    let mut edits = Edits::default();
    for name in Tree::COVERED {
        edits.bind(dir.join(name), Path::new("/sys").join(name));
    }
    edits.env.extend(
        readers::environment(is_this_host).map(|(name, value)| (name.into(), value.into())),
    );
    edits
}

/// This host's own nodes for the devices, with no filter.
pub(super) fn real_nodes(snapshot: &Snapshot) -> Vec<Node> {
    let mut names: Vec<String> =
        snapshot.verbs_devices().iter().map(|nic| format!("infiniband/{}", nic.name)).collect();
    names.extend(snapshot.rdma_cm().map(|_| "infiniband/rdma_cm".to_owned()));
    names.extend(snapshot.gpus().iter().filter_map(|gpu| Some(format!("nvidia{}", gpu.minor?.0))));
    if !snapshot.gpus().is_empty() {
        names.extend(["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"].map(String::from));
    }
    let node = |name| {
        let path = Path::new("/dev").join(name);
        let device = path.metadata().ok().filter(|it| it.file_type().is_char_device())?.rdev();
        let number = DeviceNumber { major: major(device), minor: minor(device) };
        Some(Node { host_path: path.clone(), path, number })
    };
    names.into_iter().filter_map(node).collect()
}

/// libibverbs lists another machine's NIC only if there is a file in its node's place.
pub(super) fn add_empty_nodes(edits: &mut Edits, tree: &Tree, dir: &Path) -> Result<()> {
    let names = readers::node_names(tree);
    if names.is_empty() {
        return Ok(());
    }
    let make = || {
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        selinux::share(dir)?;
        names.iter().map(|name| dir.join(name)).try_for_each(|file| {
            File::create(&file)?;
            selinux::share(&file)
        })
    };
    make().with_context(|| format!("cannot make {}", dir.display()))?;
    edits.bind(dir, "/dev/infiniband");
    Ok(())
}
