//! Downloads the tarball of one of NVIDIA's tags.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Error};

/// A release is about 15 MiB.
const MAX_BYTES: u64 = 128 << 20;

/// The body at `url`, or `None` if the server has no such file.
pub(crate) fn download(url: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
    let is_secure = url.starts_with("https://");
    ensure!(is_secure || url.starts_with("http://"), "it must start with https:// or http://");
    #[allow(deprecated, reason = "ring lacks post-quantum secrecy, and the source is public")]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    // The default configuration takes a proxy from the environment.
    let agent: Agent = Agent::config_builder()
        .tls_config(tls.build())
        // A table decides what the filter checks, so no redirect may drop TLS.
        .https_only(is_secure)
        .timeout_global(Some(timeout))
        .user_agent(concat!("gpugate/", env!("CARGO_PKG_VERSION")))
        .build()
        .into();
    let explain = |error| match error {
        Error::Timeout(_) => anyhow!("it takes over {} s; raise --timeout", timeout.as_secs()),
        Error::StatusCode(status) => anyhow!("the server answers with status {status}"),
        other => match agent.config().proxy() {
            Some(proxy) => anyhow!("{other}; the environment names the proxy {}", proxy.host()),
            None => anyhow!("{other}"),
        },
    };
    let body = match agent.get(url).call() {
        Err(Error::StatusCode(404)) => return Ok(None),
        response => response.map_err(explain)?.into_body(),
    };
    let mut bytes = Vec::new();
    let read = body.into_reader().take(MAX_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| {
        explain(error.into()).context(format!("the download ends after {} bytes", bytes.len()))
    })?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is past the limit of {} MiB", MAX_BYTES >> 20);
    Ok(Some(bytes))
}
