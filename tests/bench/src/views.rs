//! The memory of a daemon that serves a full node's views.

use std::fs;

use anyhow::{Context, Result};
use launch::procfs::Task;
use service::control;
use service::control::sysfsd::{NewView, Request, SOCKET, View};

use crate::scratch::Scratch;
use crate::table::{amount, mebibytes};

const VIEWS: u8 = u8::MAX;

pub(crate) fn memory(scratch: &Scratch) -> Result<()> {
    let root = scratch.root().display();
    let config = format!(
        "{{format: gpugate-config, version: 1, run_dir: '{root}/run', state_dir: '{root}/state', sysfsd: {{source: hgx-h100}}}}"
    );
    fs::write(scratch.at("config"), config)?;
    let mut daemon = scratch.start("exec sysfsd serve --config config");
    daemon.await_output("serving");

    // Every set of the GPUs, each with its NIC, so that no two are alike. The empty one means all.
    for set in 0..=VIEWS {
        let members = || (0..8).filter(|index| set >> index & 1 == 1);
        let new = NewView {
            gpus: members().map(|index| index.to_string()).collect(),
            nics: members().map(|index| format!("mlx5_{index}")).collect(),
            ..NewView::default()
        };
        let view: View = control::call(&scratch.at("run").join(SOCKET), &Request::Create(new))?;
        for farm in ["bus/pci/devices", "class/infiniband", "class/net"] {
            fs::read_dir(view.path.join(farm))?
                .try_for_each(|link| link?.path().metadata().map(drop))?;
        }
    }
    let pss = Task(daemon.pid().as_raw()).field("smaps_rollup", "Pss").context("it has ended")?;
    let pss = pss.trim_end_matches(" kB").parse()?;
    amount("256 views of `hgx-h100`: PSS in all", pss, 128.0 * 1024.0, mebibytes);
    Ok(())
}
