//! The CUSE wire protocol, for which there is no maintained crate. See `linux/fuse.h`. No I/O.

use capabilities::Ioctl;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::unistd::Pid;
use topology::DeviceNumber;

const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const INTERRUPT: u32 = 36;
const IOCTL: u32 = 39;
const POLL: u32 = 40;
const CUSE_INIT: u32 = 4096;

const VERSION: [u32; 2] = [7, 31];
/// The kernel then copies nothing by the size bits of an ioctl's number.
const UNRESTRICTED_IOCTL: u32 = 1;
const POLL_SCHEDULE_NOTIFY: u32 = 1;
const NOTIFY_POLL: i32 = 1;
const IN_HEADER_SIZE: usize = 40;
const OUT_HEADER_SIZE: usize = 16;
const MAX_TRANSFER: u32 = 4096;
/// The kernel's minimum, which holds any request with `MAX_TRANSFER` bytes.
pub(super) const BUFFER_SIZE: usize = 8192;

/// One open of a node, shared by its duplicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

/// Someone who waits in poll, and is to be woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter(u64);

impl Waiter {
    pub(super) fn wake(self) -> Vec<u8> {
        message(0, NOTIFY_POLL, &self.0.to_ne_bytes())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Init,
    Open {
        flags: i32,
    },
    Read,
    Write,
    Ioctl(Handle, Ioctl),
    Poll(Handle, Option<Waiter>),
    Release(Handle),
    /// An interrupt takes no reply.
    Interrupt,
    Other,
}

#[derive(Debug)]
pub(crate) struct CuseRequest {
    unique: u64,
    /// 0 if the caller is outside this pid namespace.
    pub(crate) thread: Pid,
    pub(crate) operation: Operation,
}

impl CuseRequest {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        let long = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        let body = IN_HEADER_SIZE;
        let operation = match word(4)? {
            CUSE_INIT => Operation::Init,
            OPEN => Operation::Open { flags: word(body)?.cast_signed() },
            READ => Operation::Read,
            WRITE => Operation::Write,
            IOCTL => Operation::Ioctl(
                Handle(long(body)?),
                Ioctl { number: word(body + 12)?, argument: long(body + 16)? },
            ),
            POLL => Operation::Poll(
                Handle(long(body)?),
                (word(body + 16)? & POLL_SCHEDULE_NOTIFY != 0).then_some(Waiter(long(body + 8)?)),
            ),
            RELEASE => Operation::Release(Handle(long(body)?)),
            INTERRUPT => Operation::Interrupt,
            _ => Operation::Other,
        };
        Some(Self { unique: long(8)?, thread: Pid::from_raw(word(32)?.cast_signed()), operation })
    }

    /// The answer to [`Operation::Init`], which makes the node: `struct cuse_init_out`.
    pub(super) fn introduce(&self, name: &str, number: DeviceNumber) -> Vec<u8> {
        let limits = [0, UNRESTRICTED_IOCTL, MAX_TRANSFER, MAX_TRANSFER];
        let words = [&VERSION[..], &limits, &[number.major, number.minor], &[0; 10]].concat();
        let mut body: Vec<u8> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
        body.extend(format!("DEVNAME={name}\0").bytes());
        message(self.unique, 0, &body)
    }

    pub(super) fn answer(&self, reply: Result<CuseReply, Errno>) -> Vec<u8> {
        let success = |body: &[u8]| message(self.unique, 0, body);
        // struct fuse_open_out and struct fuse_ioctl_out both start with the value, and are 16 bytes.
        let padded = |value: &[u8]| success(&[value, &[0; 16][value.len()..]].concat());
        match reply {
            Ok(CuseReply::Done) => success(&[]),
            Ok(CuseReply::Opened(handle)) => padded(&handle.0.to_ne_bytes()),
            Ok(CuseReply::Returned(value)) => padded(&value.to_ne_bytes()),
            Ok(CuseReply::Polled(events)) => {
                success(&u64::from(events.bits().cast_unsigned()).to_le_bytes())
            }
            Err(errno) => message(self.unique, -(errno as i32), &[]),
        }
    }
}

pub(crate) enum CuseReply {
    Done,
    Opened(Handle),
    /// An ioctl's return value.
    Returned(i32),
    Polled(PollFlags),
}

/// With no request to answer, `unique` is 0 and `error` says what the message is.
fn message(unique: u64, error: i32, body: &[u8]) -> Vec<u8> {
    let length =
        u32::try_from(OUT_HEADER_SIZE + body.len()).expect("no body holds more than a name");
    [&length.to_ne_bytes()[..], &error.to_ne_bytes(), &unique.to_ne_bytes(), body].concat()
}
