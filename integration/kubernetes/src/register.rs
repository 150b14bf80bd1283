//! Keeps one resource registered with whichever kubelet runs.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::time::{Instant, sleep};

use crate::api::device_plugin_server::DevicePluginServer;
use crate::api::registration_client::RegistrationClient;
use crate::api::{Announcement, connect};
use crate::listening::Listening;
use crate::plugin::Plugin;
use crate::retry_log::RetryLog;

/// The pause between tries is short, as a new kubelet
/// fails any pod with a stopped container whose resource it lacks.
const PAUSE: Duration = Duration::from_millis(100);
/// How long kubelet may take to start watching, once it has accepted a resource.
const WATCH_TIMEOUT: Duration = Duration::from_secs(15);

/// Registers whenever no kubelet watches the resource. Doing so while one does would have it take
/// the end of the old watch for the end of the new.
pub(crate) async fn keep_registered(plugin: Plugin) {
    let name = &plugin.resource().name;
    let mut log = RetryLog::new(format!("register {name}"));
    loop {
        if let Some(_server) = log.note(register(&plugin).await) {
            tracing::info!("registered {name}");
            plugin.list().closed().await;
            tracing::info!("kubelet no longer watches {name}");
        }
        sleep(PAUSE).await;
    }
}

async fn register(plugin: &Plugin) -> Result<Listening> {
    let dir = plugin.node.plugins_dir();
    // This comes first: a new kubelet deletes every socket here before it listens.
    let mut kubelet = RegistrationClient::new(connect(&dir.join("kubelet.sock")).await?);
    // By number, as a resource's name can be longer than a socket's.
    let socket_name = format!("gpugate-{}.sock", plugin.index);
    let listening =
        Listening::start(DevicePluginServer::new(plugin.clone()), dir.join(&socket_name))?;
    let announcement = Announcement {
        version: "v1beta1".to_owned(),
        socket_name,
        resource: plugin.resource().name.clone(),
        options: Some(plugin.options()),
    };
    let accepted = kubelet.register(announcement).await;
    accepted.map_err(|status| anyhow!("kubelet says: {}", status.message()))?;
    let start = Instant::now();
    while plugin.list().is_closed() {
        ensure!(start.elapsed() < WATCH_TIMEOUT, "kubelet does not ask for its devices");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(listening)
}
