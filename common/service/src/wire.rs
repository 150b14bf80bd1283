//! Messages on a Unix stream: one JSON value each, which may bring descriptors along.

use std::io::{self, BufWriter, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_FDS: usize = 8;
/// The largest message is a snapshot.
const MAX_BYTES: u64 = 64 << 20;

/// Sends a message as one line.
pub fn send(socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, Sender { socket, fds });
    serde_json::to_writer(&mut out, message)?;
    out.write_all(b"\n")?;
    Ok(out.flush()?)
}

/// The next message, or `None` at the end. A peer must send no other until this one is answered.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let mut receiver = Receiver { socket, fds: Vec::new() };
    let mut limited = io::BufReader::new((&mut receiver).take(MAX_BYTES));
    let message = serde_json::Deserializer::from_reader(&mut limited).into_iter().next();
    let is_too_long = limited.get_ref().limit() == 0;
    match message {
        None => Ok(None),
        Some(Ok(message)) => Ok(Some((message, receiver.fds))),
        Some(Err(_)) if is_too_long => {
            Err(anyhow!("the message is past the limit of {} MiB", MAX_BYTES >> 20))
        }
        Some(Err(error)) if error.io_error_kind() == Some(ErrorKind::WouldBlock) => {
            Err(anyhow!("no message came in time"))
        }
        Some(Err(error)) => Err(error.into()),
    }
}

struct Sender<'a> {
    socket: &'a UnixStream,
    fds: &'a [BorrowedFd<'a>],
}

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !self.fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(self.fds)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let sent = sendmsg(self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
        self.fds = &[];
        Ok(sent)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Receiver<'a> {
    socket: &'a UnixStream,
    fds: Vec<OwnedFd>,
}

impl Read for Receiver<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(into)];
        let received = recvmsg(self.socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
            }
        }
        Ok(received.bytes)
    }
}

#[test]
fn a_long_message_arrives_whole_with_its_descriptor_once() {
    use std::os::fd::AsFd;

    let (ours, theirs) = UnixStream::pair().unwrap();
    let sent = vec!["x".repeat(1 << 20)];
    std::thread::scope(|scope| {
        scope.spawn(|| send(&theirs, &sent, &[theirs.as_fd()]).unwrap());
        let (received, fds) = receive::<Vec<String>>(&ours).unwrap().unwrap();
        assert_eq!((received == sent, fds.len()), (true, 1));
    });
    drop(theirs);
    assert!(receive::<Vec<String>>(&ours).unwrap().is_none());
}
