//! A gRPC server on a Unix socket.

use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::Result;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::transport::Server;

/// A server, which goes with its socket when this is dropped.
pub(crate) struct Listening {
    socket: PathBuf,
    _task: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Listening {
    pub(crate) fn start<S>(service: S, socket: PathBuf) -> Result<Self>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
    {
        let listener = service::systemd::bind(&socket)?;
        listener.set_nonblocking(true)?;
        let incoming = UnixListenerStream::new(UnixListener::from_std(listener)?);
        let mut task = JoinSet::new();
        task.spawn(Server::builder().serve_with_incoming(service, incoming));
        Ok(Self { socket, _task: task })
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // kubelet may have removed it.
        let _ = std::fs::remove_file(&self.socket);
    }
}
