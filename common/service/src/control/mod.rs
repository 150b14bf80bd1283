//! The control protocol: one request and one reply on each connection, for root only.
//!
//! ```text
//! {"version":1,"command":"show","name":"job"}
//! {"version":1,"ok":{...}}   or   {"version":1,"error":"there is no lease job"}
//! ```

pub mod cused;
pub mod sysfsd;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::wire;

const VERSION: u64 = 1;
/// For a client to say what it wants.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A GPU without persistence mode takes seconds to open, and a lease may have many.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);

/// A client's own notes on a lease or a view, by which it knows its own again.
pub type Labels = BTreeMap<String, String>;

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    request: T,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    ok: Value,
    error: Option<String>,
}

/// Makes a request, and gives its reply.
pub fn call<T: DeserializeOwned>(socket: &Path, request: &impl Serialize) -> Result<T> {
    call_with(socket, request, &[])
}

/// The same, for a request that brings descriptors.
pub fn call_with<T: DeserializeOwned>(
    socket: &Path,
    request: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> Result<T> {
    let stream = UnixStream::connect(socket).map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::PermissionDenied => "only root may",
            _ => "is its daemon running?",
        };
        anyhow!("cannot connect to {}: {error}; {cure}", socket.display())
    })?;
    let exchange = || -> Result<Reply> {
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        let sent = wire::send(&stream, &Versioned { version: VERSION, request }, fds);
        // A daemon that refuses at once has said why.
        match wire::receive(&stream)? {
            Some((reply, _)) => Ok(reply),
            None => sent.and(Err(anyhow!("its daemon ended"))),
        }
    };
    let reply = exchange().with_context(|| format!("no reply from {}", socket.display()))?;
    if let Some(error) = reply.error {
        bail!(error);
    }
    T::deserialize(reply.ok).with_context(|| format!("a strange reply from {}", socket.display()))
}

fn admit(stream: &UnixStream) -> Result<()> {
    ensure!(rustix::net::sockopt::socket_peercred(stream)?.uid.is_root(), "only root may ask");
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    Ok(stream.set_write_timeout(Some(REQUEST_TIMEOUT))?)
}

fn accept_each(listener: &UnixListener, take: impl Fn(UnixStream) -> std::io::Result<()>) -> ! {
    loop {
        if let Err(error) = listener.accept().and_then(|(stream, _)| take(stream)) {
            tracing::warn!("cannot take a connection: {error}");
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Hands each connection that root makes to `handle`, on a thread of its own.
pub fn accept(listener: &UnixListener, handle: impl Fn(&UnixStream, Result<()>) + Sync) -> ! {
    let handle = &handle;
    thread::scope(|scope| {
        accept_each(listener, |stream| {
            let work = move || handle(&stream, admit(&stream));
            thread::Builder::new().spawn_scoped(scope, work).map(drop)
        })
    })
}

/// Answers requests for good.
pub fn serve<T: DeserializeOwned>(
    listener: &UnixListener,
    handle: impl Fn(T, Vec<OwnedFd>) -> Result<Value> + Sync,
) -> ! {
    accept(listener, |stream, admitted| answer(stream, admitted, &handle))
}

/// The same, one at a time and on this thread.
pub fn serve_in_turn<T: DeserializeOwned>(
    listener: &UnixListener,
    handle: impl Fn(T, Vec<OwnedFd>) -> Result<Value>,
) -> ! {
    accept_each(listener, |stream| {
        answer(&stream, admit(&stream), &handle);
        Ok(())
    })
}

fn answer<T: DeserializeOwned>(
    stream: &UnixStream,
    admitted: Result<()>,
    handle: impl Fn(T, Vec<OwnedFd>) -> Result<Value>,
) {
    let result = admitted.and_then(|()| read(stream)).and_then(|(it, fds)| handle(it, fds));
    let reply = match result {
        Ok(value) => json!({ "version": VERSION, "ok": value }),
        Err(error) => json!({ "version": VERSION, "error": format!("{error:#}") }),
    };
    // The client may have stopped waiting.
    let _ = wire::send(stream, &reply, &[]);
}

fn read<T: DeserializeOwned>(stream: &UnixStream) -> Result<(T, Vec<OwnedFd>)> {
    let received = wire::receive::<serde_json::Map<String, Value>>(stream);
    let (mut request, fds) = received.context("a bad request")?.context("no request")?;
    match request.remove("version").as_ref().and_then(Value::as_u64) {
        Some(1..=VERSION) => {}
        Some(other) => bail!("the request has version {other}, and this daemon speaks {VERSION}"),
        None => bail!("the request lacks \"version\": {VERSION}"),
    }
    Ok((T::deserialize(Value::Object(request)).context("a bad request")?, fds))
}
