//! `sysfsd serve`: the views of a node's containers, which outlive this process.

mod assemble;
mod connections;
mod devices;
mod edits;
mod views;
mod xids;

use std::path::Path;
use std::thread;

use anyhow::Result;
use rustix::thread::CapabilitySet;
use serde_json::{Value, to_value};
use service::config::Config;
use service::control;
use service::control::sysfsd::{SOCKET, ViewRequest};
use service::metrics::{self, Family};
use service::systemd::{self, Inherited};

pub use self::assemble::assemble;
use self::views::Views;

/// The daemon needs these to mount, and to find and enter a reader's network namespace.
const CAPABILITIES: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_PTRACE);

/// Fails if the configuration names a source that cannot be served.
pub fn check(config: &Config) -> Result<()> {
    devices::survey(&config.sysfsd.source).map(drop)
}

/// Serves until the process is ended. It runs its own program as `sysfsd assemble`.
pub fn serve(config: &Config) -> Result<u8> {
    anyhow::ensure!(
        launch::privileges::is_root(),
        "sysfsd serve needs root, to mount; `sysfsd run` and `sysfsd mount` do not"
    );
    // Where huge pages are the default, each thread's buffer and stack would take 2 MiB.
    let _ = nix::sys::prctl::set_thp_disable(true);
    let mut inherited = Inherited::start("sysfsd", &config.run_dir)?;
    let socket = inherited.listen(&config.run_dir.join(SOCKET))?;
    let scrapes = metrics::listen(config.sysfsd.metrics);
    let is_live = config.sysfsd.source == Path::new("/sys");
    let xids = is_live.then(|| xids::Watcher::open(config));
    service::confine(CAPABILITIES)?;
    let views = &Views::recover(config, &mut inherited)?;
    inherited.ready()?;
    tracing::info!("serving {} view(s)", views.list().len());

    thread::scope(|scope| {
        scope.spawn(|| control::serve(&socket, |request, _| answer(request, views, config)));
        if let Some(xids) = xids {
            scope.spawn(|| {
                if let Err(error) = xids.and_then(xids::Watcher::watch) {
                    tracing::warn!("no Xid will make a GPU unhealthy: {error:#}");
                }
            });
        }
        if let Some(listener) = &scrapes {
            scope.spawn(|| metrics::serve(listener, || gather(views)));
        }
        systemd::keep_watch(|| views.readers.namespaces.release())
    })
}

fn answer(request: ViewRequest, views: &Views<'_>, config: &Config) -> Result<Value> {
    Ok(match request {
        ViewRequest::Create(new) => to_value(views.create(new)?),
        ViewRequest::Serve { name, snapshot, labels } => {
            to_value(views.serve(name, snapshot, labels)?)
        }
        ViewRequest::List {} => to_value(views.list()),
        ViewRequest::Remove { name } => to_value(views.remove(&name)?),
        ViewRequest::Devices {} => {
            let mut reply = devices::survey(&config.sysfsd.source)?;
            for gpu in &mut reply.devices.gpus {
                gpu.healthy &= service::xids::fault(config, &gpu.name).is_none();
            }
            to_value(reply)
        }
    }?)
}

fn gather(views: &Views<'_>) -> Vec<Family> {
    vec![
        Family {
            name: "gpugate_views",
            help: "Mounted views.",
            values: vec![(Vec::new(), metrics::Value::Gauge(views.list().len()))],
        },
        Family {
            name: "gpugate_live_read_seconds",
            help: "Time to read a port's or a netdev's file from the kernel.",
            values: vec![(Vec::new(), views.readers.latency.value())],
        },
    ]
}
