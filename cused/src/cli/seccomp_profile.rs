//! `cused seccomp-profile`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use service::config::ConfigOption;

use crate::daemon::make_profile;

#[derive(Args)]
pub(crate) struct Options {
    /// A runtime's default profile, or a container's config.json or `crictl inspect` that holds it. Without one, the configuration's seccomp_base, or else a short deny list
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Keep the base's rules for containers with this Linux capability, such as SYS_PTRACE; may be repeated. SYS_CHROOT is assumed
    #[arg(long, value_name = "NAME")]
    cap: Vec<String>,
    #[command(flatten)]
    config: ConfigOption,
}

pub(crate) fn print(options: &Options) -> Result<u8> {
    let config = options.config.load()?;
    let base = options.base.as_deref().or(config.cused.seccomp_base.as_deref());
    Ok(std::io::stdout()
        .write_all(make_profile(&config, base, &options.cap)?.as_bytes())
        .map(|()| 0)?)
}
