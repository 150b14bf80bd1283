//! Requests to `cused serve`.

use anyhow::Result;
use serde::de::DeserializeOwned;
use service::config::Config;
use service::control::cused::{LeaseReply, LeaseRequest, SOCKET};

pub(super) fn ask<T: DeserializeOwned>(config: &Config, request: &LeaseRequest) -> Result<T> {
    service::control::call(&config.run_dir.join(SOCKET), request)
}

/// The leases that count a container with this id, each of several after the one that they are joined to.
pub(super) fn leases_of(config: &Config, id: &str) -> Result<Vec<LeaseReply>> {
    let mut all: Vec<LeaseReply> = ask(config, &LeaseRequest::List {})?;
    all.retain(|it| it.lease.containers.iter().any(|other| other == id));
    all.sort_by_key(|it| it.lease.joined_to.is_some());
    Ok(all)
}
