//! IMEX channels. Processes on one channel can share GPU memory, across the nodes of an NVLink domain.
//!
//! The driver knows a client's channel by an open file of that channel's node, which has no other
//! use. So the container gets the real node, and its device cgroup keeps it from the others.

use std::fs;

use anyhow::{Context, Result, ensure};
use capabilities::Capability;
use capabilities::nvidia::{Abi, Kind};
use service::control::ErrorCode;
use topology::DeviceNumber;

use super::driver::PROC;
use crate::families::granting::Granting;
use crate::lease::{Access, Node};
use crate::sys::nodes::major_of;

/// The driver's name in `/proc/devices`, and the nodes' directory.
const CHANNELS: &str = "nvidia-caps-imex-channels";
const IMPORT: &str = "NV_MEMORY_FABRIC_IMPORT_V2";

/// How many channels the loaded driver has.
fn channel_count() -> Option<u32> {
    let parameters = fs::read_to_string(format!("{PROC}/params")).ok()?;
    parameters.lines().find_map(|line| line.strip_prefix("ImexChannelCount:")?.trim().parse().ok())
}

/// Adds the node and the capability of the channel that the lease is to have, if there is one.
pub(super) fn grant(granting: &mut Granting<'_>, abi: &Abi) -> Result<()> {
    let policy = &mut granting.lease.policy;
    let Some(channel) = granting.options.imex_channel else {
        let cause = "the capability imex-channel comes with a channel; name one with --imex-channel, or imex_channel";
        ensure!(!policy.granted.has(Capability::ImexChannel), ErrorCode::BadRequest.error(cause));
        return Ok(());
    };
    let missing = |cause: &str| {
        ErrorCode::NotFound.error(format!("there is no IMEX channel {channel}: {cause}"))
    };
    let count = channel_count().ok_or_else(|| {
        missing("NVIDIA's driver has channels from its branch 550 on; upgrade it")
    })?;
    ensure!(
        channel < count,
        missing(&format!(
            "NVIDIA's driver has {count}, counted from 0; load it with a greater NVreg_ImexChannelCount"
        ))
    );
    ensure!(
        abi.serves(Kind::Class, IMPORT),
        "an IMEX channel needs {IMPORT}, which this driver's table lacks; make the table again \
         with `cused nvidia-table --fetch`"
    );
    let major = major_of(CHANNELS).with_context(|| format!("/proc/devices lacks {CHANNELS}"))?;
    policy.granted = policy.granted.with(Capability::ImexChannel);
    granting.lease.container.nodes.push(Node {
        path: format!("{CHANNELS}/channel{channel}"),
        number: DeviceNumber { major, minor: channel },
        access: Access::Real,
        is_mount_point: true,
    });
    Ok(())
}
