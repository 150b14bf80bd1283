//! Makes a driver's table from its version, by way of NVIDIA's tagged source.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use capabilities::nvidia::{Table, Version};

use crate::download::download;
use crate::generate::generate;
use crate::source::Source;
use crate::unpack::unpack;

/// Where NVIDIA's repository has each tag, as `VERSION.tar.gz`.
pub const DEFAULT_MIRROR: &str =
    "https://github.com/NVIDIA/open-gpu-kernel-modules/archive/refs/tags";

/// Downloads `mirror/VERSION.tar.gz` within `timeout`, and makes its table as [`generate`] does.
pub fn fetch(version: &Version, mirror: &str, timeout: Duration) -> Result<Table> {
    let url = format!("{}/{version}.tar.gz", mirror.trim_end_matches('/'));
    let table = || {
        let tarball = download(&url, timeout)?.with_context(|| {
            format!(
                "there is no such file, and NVIDIA has not tagged every release; fetch the \
                 nearest earlier release of {} that it has, whose table {version} then uses, or \
                 pass this one's source as SOURCE",
                version.branch()
            )
        })?;
        let work = tempfile::tempdir().context("cannot make a temporary directory")?;
        unpack(&tarball, work.path())?;
        let is_source = work.path().join("version.mk").is_file();
        ensure!(is_source, "its top directory has no version.mk, so it is not NVIDIA's source");
        let found = Source(work.path()).version()?;
        ensure!(found == *version, "it is the source of {found}, not of {version}");
        generate(work.path())
    };
    table().with_context(|| without_password(&url))
}

/// Errors end up in logs.
fn without_password(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}
