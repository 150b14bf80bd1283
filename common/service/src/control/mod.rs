//! The control protocol: one request and one reply on each connection, for root only.
//!
//! ```text
//! {"version":1,"command":"show","name":"job"}
//! {"version":1,"ok":{...}}
//! {"version":1,"error":"there is no lease job","code":"not-found"}
//! ```

pub mod cused;
mod error;
pub mod sysfsd;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::error::ErrorCode;
use crate::wire;

const VERSION: u64 = 1;
/// How long a client may take to send its request.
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
    /// Not yet an [`ErrorCode`], so that an unknown code cannot hide the text.
    #[serde(default)]
    code: Value,
}

/// Makes a request, and gives its reply. [`ErrorCode::of`] tells why one failed.
pub fn call<T: DeserializeOwned>(socket: &Path, request: &impl Serialize) -> Result<T> {
    call_with(socket, request, &[])
}

/// Like [`call`], for a request that brings descriptors.
pub fn call_with<T: DeserializeOwned>(
    socket: &Path,
    request: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> Result<T> {
    call_within(REPLY_TIMEOUT, socket, request, fds)
}

/// Like [`call_with`], for a caller that must not wait long for a process that hangs.
pub fn call_within<T: DeserializeOwned>(
    timeout: Duration,
    socket: &Path,
    request: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> Result<T> {
    let stream = UnixStream::connect(socket).map_err(|error| {
        let (code, cure) = match error.kind() {
            ErrorKind::PermissionDenied => (ErrorCode::PermissionDenied, "only root may"),
            _ => (ErrorCode::Failed, "is its daemon running?"),
        };
        code.error(format!("cannot connect to {}: {error}; {cure}", socket.display()))
    })?;
    let exchange = || -> Result<Reply> {
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let sent = wire::send(&stream, &Versioned { version: VERSION, request }, fds);
        // A daemon that refuses at once has said why.
        match wire::receive(&stream)? {
            Some((reply, _)) => Ok(reply),
            None => sent.and(Err(anyhow!("its daemon ended"))),
        }
    };
    let reply = exchange().with_context(|| format!("no reply from {}", socket.display()))?;
    if let Some(text) = reply.error {
        return Err(ErrorCode::deserialize(reply.code).unwrap_or_default().error(text));
    }
    T::deserialize(reply.ok).with_context(|| format!("a strange reply from {}", socket.display()))
}

fn admit(stream: &UnixStream) -> Result<()> {
    if !rustix::net::sockopt::socket_peercred(stream)?.uid.is_root() {
        return Err(ErrorCode::PermissionDenied.error("only root may ask"));
    }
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

/// Hands each connection to `handle` on a thread of its own, with an error unless root made it.
pub fn accept(listener: &UnixListener, handle: impl Fn(&UnixStream, Result<()>) + Sync) -> ! {
    let handle = &handle;
    thread::scope(|scope| {
        accept_each(listener, |stream| {
            let work = move || handle(&stream, admit(&stream));
            thread::Builder::new().spawn_scoped(scope, work).map(drop)
        })
    })
}

/// Answers requests until the process ends, each on a thread of its own.
pub fn serve<T: DeserializeOwned>(
    listener: &UnixListener,
    handle: impl Fn(T, Vec<OwnedFd>) -> Result<Value> + Sync,
) -> ! {
    accept(listener, |stream, admitted| answer(stream, admitted, &handle))
}

/// Like [`serve`], but answers one request at a time, on this thread.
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
    let request =
        admitted.and_then(|()| read(stream).map_err(|it| ErrorCode::BadRequest.error(it)));
    let reply = match request.and_then(|(request, fds)| handle(request, fds)) {
        Ok(value) => json!({ "version": VERSION, "ok": value }),
        Err(error) => {
            json!({ "version": VERSION, "error": format!("{error:#}"), "code": ErrorCode::of(&error) })
        }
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
