//! The plugin's life: it polls, and keeps each resource registered, until it is told to stop.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use service::Name;
use service::config::Config;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::api::pod_resources_lister_client::PodResourcesListerClient;
use crate::api::{Everything, connect};
use crate::checkpoint::Checkpoint;
use crate::collect::Collector;
use crate::dra::Driver;
use crate::node::Node;
use crate::plugin::Plugin;
use crate::profile;
use crate::register::keep_registered;
use crate::retry_log::RetryLog;

/// The longest time between two looks at the grants and the pods.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Serves until SIGTERM or SIGINT. Leases and views stay, for their pods and the next start.
pub fn serve(config: Config) -> Result<()> {
    let node = Arc::new(Node::new(config));
    let _only_one = lock_dir(&node)?;
    // Half a plugin would look healthy; a dead one is started again.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(launch::FAILED.into())
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let driver = match node.config.kubernetes.dra.enabled {
            true => Some(Driver::connect(Arc::clone(&node)).await?),
            false => None,
        };
        tokio::select! {
            () = poll(&node, driver) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    });
    // A call to a daemon that hangs must not hold up the end.
    runtime.shutdown_background();
    result
}

/// Locks the directory itself, as kubelet takes any file there for a checkpoint.
fn lock_dir(node: &Node) -> Result<File> {
    let path = node.plugins_dir();
    let dir = File::open(&path).with_context(|| {
        format!("cannot open {}, which kubelet makes; check kubernetes.kubelet_dir", path.display())
    })?;
    match dir.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another plugin serves in {}", path.display()),
        result => Ok(result.map(|()| dir)?),
    }
}

async fn poll(node: &Arc<Node>, mut driver: Option<Driver>) {
    let mut asking = RetryLog::new("ask the daemons");
    let mut installing = RetryLog::new("install the seccomp profile");
    let mut collecting = RetryLog::new("tell which pods have gone");
    let mut sweeper = Sweeper::default();
    let mut unregistered = 0..node.lists.len();
    loop {
        if let Some(grants) = asking.note(node.run(Node::refresh).await) {
            // No pod should come before the devices are known and the profile is there.
            if installing.note(node.run(|node| profile::install(&node.config)).await).is_some() {
                for index in &mut unregistered {
                    tokio::spawn(keep_registered(Plugin { node: Arc::clone(node), index }));
                }
                if let Some(driver) = driver.take() {
                    tokio::spawn(driver.serve());
                }
            }
            if !grants.is_empty() {
                collecting.note(sweeper.sweep(node, &grants).await);
            }
        }
        sleep(POLL_INTERVAL.min(node.config.kubernetes.poll)).await;
    }
}

#[derive(Default)]
struct Sweeper {
    collector: Collector,
    removals: BTreeMap<Name, RetryLog>,
}

impl Sweeper {
    async fn sweep(&mut self, node: &Arc<Node>, grants: &[Name]) -> Result<()> {
        let socket = node.config.kubernetes.kubelet_dir.join("pod-resources/kubelet.sock");
        let pods = PodResourcesListerClient::new(connect(&socket).await?).list(Everything {}).await;
        let pods = pods.map_err(|status| anyhow!("kubelet says: {}", status.message()))?;
        let checkpoint = Checkpoint::read(&node.plugins_dir())?;
        let now = SystemTime::now();
        let findings = self.collector.review(grants, pods.into_inner(), &checkpoint, now);
        if findings.wants_new_checkpoint {
            node.prompt_checkpoint();
        }

        self.removals.retain(|name, _| findings.orphans.contains(name));
        for name in findings.orphans {
            let what = format!("{} {name}", node.daemons.noun());
            let log = self.removals.entry(name.clone());
            let log = log.or_insert_with(|| RetryLog::new(format!("remove {what}")));
            if log.note(node.run(|node| node.daemons.remove(name)).await).is_some() {
                tracing::info!("removed {what}, whose pod has gone");
            }
        }
        Ok(())
    }
}
