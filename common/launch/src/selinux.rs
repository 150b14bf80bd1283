//! The SELinux label of the files that containers share.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, lsetxattr};

/// With no category, it is open to every container, as a volume with `:z` is.
const SHARED: &str = "system_u:object_r:container_file_t:s0";
/// A write to this file fails unless the loaded policy knows the label.
const CHECK: &str = "/sys/fs/selinux/context";

/// Gives `None` where SELinux is off, or its policy does not know containers.
fn shared_label() -> Option<&'static str> {
    File::options().write(true).open(CHECK).ok()?.write_all(SHARED.as_bytes()).ok()?;
    Some(SHARED)
}

/// The mount option that lets containers use a new filesystem, if one is needed.
pub fn mount_option() -> Option<String> {
    shared_label().map(|label| format!("context={label}"))
}

/// Lets containers use a file that is bound into them.
pub fn share(path: &Path) -> Result<()> {
    let Some(label) = shared_label() else { return Ok(()) };
    lsetxattr(path, "security.selinux", label.as_bytes(), XattrFlags::empty())
        .with_context(|| format!("cannot give {} the SELinux label {label}", path.display()))
}
