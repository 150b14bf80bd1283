//! The copy of cused's seccomp profile that pods name.

use std::fs;

use anyhow::{Context, Result};
use service::config::Config;
use service::control::cused::PROFILE;

/// Brings `gpugate.json` in kubelet's seccomp directory up to date.
pub(crate) fn install(config: &Config) -> Result<()> {
    if config.kubernetes.sysfsd_only {
        return Ok(());
    }
    let source = config.run_dir.join(PROFILE);
    let profile = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
    let dir = config.kubernetes.kubelet_dir.join("seccomp");
    let copy = dir.join("gpugate.json");
    if fs::read(&copy).is_ok_and(|old| old == profile) {
        return Ok(());
    }
    service::records::make_private(&dir)?;
    topology::save(&copy, &profile)?;
    tracing::info!("wrote {}", copy.display());
    Ok(())
}
