//! The driver for Dynamic Resource Allocation. See `docs/dra.md`.
//!
//! It keeps no state: a claim's lease has the claim's UID in its name.

mod claims;
mod parameters;
mod publish;
mod services;

use std::env;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::retry_log::RetryLog;

const NODE_NAME: &str = "NODE_NAME";
/// kubelet waits 45 seconds for a claim, which takes one request.
const API_TIMEOUT: Duration = Duration::from_secs(20);
/// Between looks for leases whose claims have gone without a word from kubelet.
const COLLECT_EVERY: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    node: Arc<Node>,
    /// The node's name in the cluster, which is also that of its pool of devices.
    node_name: String,
    client: Client,
    /// Held from reading a claim until its lease is made or removed.
    changes: Mutex<()>,
}

/// Awaits a request to the API server. kube's errors repeat their causes, and print a whole reply.
async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let reply = timeout(API_TIMEOUT, request).await.context("the API server does not answer")?;
    reply.map_err(|error| match error {
        kube::Error::Api(status) => anyhow!("the API server says: {}", status.message),
        other => anyhow!("cannot ask the API server: {}", anyhow!(other).root_cause()),
    })
}

impl Driver {
    /// Finds the API server as kubectl does, or else as a pod does.
    pub(crate) async fn connect(node: Arc<Node>) -> Result<Self> {
        let node_name = env::var(NODE_NAME).with_context(|| {
            format!("kubernetes.dra needs this node's name in the variable {NODE_NAME}")
        })?;
        let client = Client::try_default().await.map_err(|error| {
            anyhow!("kubernetes.dra needs a service account, or KUBECONFIG: {error}")
        })?;
        Ok(Self { node, node_name, client, changes: Mutex::default() })
    }

    pub(crate) async fn serve(self) {
        let driver = Arc::new(self);
        let mut listening = RetryLog::new("offer the DRA driver to kubelet");
        let _servers = loop {
            match listening.note(services::listen(&driver)) {
                Some(servers) => break servers,
                None => sleep(PAUSE).await,
            }
        };
        tokio::join!(driver.keep_published(), driver.keep_collecting());
    }

    async fn keep_published(&self) {
        let mut log = RetryLog::new("publish the ResourceSlices");
        loop {
            log.note(self.publish_until_changed().await);
            sleep(PAUSE).await;
        }
    }

    async fn keep_collecting(&self) {
        let mut log = RetryLog::new("tell which claims have gone");
        loop {
            log.note(self.collect().await);
            sleep(COLLECT_EVERY).await;
        }
    }
}
