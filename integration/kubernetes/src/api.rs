//! kubelet's APIs, generated from `proto/`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::transport::{Channel, Endpoint};

pub use self::generated::*;

#[allow(missing_docs, clippy::all)]
mod generated {
    tonic::include_proto!("v1beta1");
    tonic::include_proto!("v1");
}

/// The API of a driver for Dynamic Resource Allocation.
#[allow(missing_docs, clippy::all)]
pub mod dra {
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}

/// The API by which kubelet finds such a driver.
#[allow(missing_docs, clippy::all)]
pub mod plugin_registration {
    tonic::include_proto!("pluginregistration");
}

/// kubelet calls a plugin back before it answers, and gives that ten seconds.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Connects to a gRPC server on a Unix socket.
pub async fn connect(socket: &Path) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
    let connected = endpoint.timeout(TIMEOUT).connect_timeout(TIMEOUT).connect().await;
    connected
        .map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))
        .with_context(|| format!("cannot connect to {}", socket.display()))
}
