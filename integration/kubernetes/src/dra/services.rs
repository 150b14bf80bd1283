//! The driver's two gRPC services: one by which kubelet finds it, and one for claims.

use std::sync::Arc;

use anyhow::Result;
use service::kubelet::DRA_DRIVER;
use tonic::{Request, Response, Status};

use super::Driver;
use crate::api::dra::dra_plugin_server::{DraPlugin, DraPluginServer};
use crate::api::dra::{Claim, Claims, Preparation, Preparations, Release, Releases};
use crate::api::plugin_registration::registration_server::{Registration, RegistrationServer};
use crate::api::plugin_registration::{Identity, Nothing, Outcome};
use crate::listening::Listening;

type Reply<T> = Result<Response<T>, Status>;

/// kubelet sends this socket's path, percent-encoded, as the request's authority. That is a valid
/// one only before an `@`, and the HTTP/2 server refuses any other.
const REGISTRATION_SOCKET: &str = "plugins_registry/gpugate.io@driver.sock";

/// The socket of the service for claims.
struct Registrar(String);

/// kubelet watches its registry, so it finds the driver whichever of them starts first.
pub(super) fn listen(driver: &Arc<Driver>) -> Result<[Listening; 2]> {
    let root = &driver.node.config.kubernetes.kubelet_dir;
    let dir = root.join("plugins").join(DRA_DRIVER);
    service::records::make_private(&dir)?;
    let socket = dir.join("dra.sock");
    let registrar = RegistrationServer::new(Registrar(socket.display().to_string()));
    Ok([
        Listening::start(DraPluginServer::from_arc(Arc::clone(driver)), socket)?,
        Listening::start(registrar, root.join(REGISTRATION_SOCKET))?,
    ])
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<Nothing>) -> Reply<Identity> {
        Ok(Response::new(Identity {
            kind: "DRAPlugin".to_owned(),
            name: DRA_DRIVER.to_owned(),
            socket: self.0.clone(),
            services: vec!["v1.DRAPlugin".to_owned()],
        }))
    }

    async fn notify_registration_status(&self, outcome: Request<Outcome>) -> Reply<Nothing> {
        match outcome.into_inner() {
            Outcome { is_registered: true, .. } => tracing::info!("kubelet has the DRA driver"),
            Outcome { error, .. } => tracing::error!("kubelet refuses the DRA driver: {error}"),
        }
        Ok(Response::new(Nothing {}))
    }
}

/// The text ends up in the pod's events.
fn report(claim: &Claim, error: &anyhow::Error) -> String {
    tracing::warn!("claim {}/{}: {error:#}", claim.namespace, claim.name);
    format!("{error:#}")
}

#[tonic::async_trait]
impl DraPlugin for Driver {
    async fn node_prepare_resources(&self, request: Request<Claims>) -> Reply<Preparations> {
        let mut reply = Preparations::default();
        for claim in request.into_inner().claims {
            let preparation = match self.prepare(&claim).await {
                Ok(devices) => Preparation { devices, error: String::new() },
                Err(error) => Preparation { devices: Vec::new(), error: report(&claim, &error) },
            };
            reply.by_uid.insert(claim.uid, preparation);
        }
        Ok(Response::new(reply))
    }

    async fn node_unprepare_resources(&self, request: Request<Claims>) -> Reply<Releases> {
        let mut reply = Releases::default();
        for claim in request.into_inner().claims {
            let error = self.unprepare(&claim).await.err().map(|error| report(&claim, &error));
            reply.by_uid.insert(claim.uid, Release { error: error.unwrap_or_default() });
        }
        Ok(Response::new(reply))
    }
}
