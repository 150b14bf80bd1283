//! The CUSE wire protocol, for which there is no maintained crate. See `linux/fuse.h`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use capabilities::Ioctl;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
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
const BUFFER_SIZE: usize = 8192;

/// NVIDIA's libraries search `/proc/devices` by substring, so a name must never hold `nvidia`.
const NAME_PREFIX: &str = "gpugate-";

/// One open of a node, shared by its duplicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) u64);

/// Someone who waits in poll, and is to be woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter(u64);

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
    /// It takes no reply.
    Interrupt,
    Other,
}

#[derive(Debug)]
pub(crate) struct Request {
    unique: u64,
    /// 0 if the caller is outside this pid namespace.
    pub(crate) thread: Pid,
    pub(crate) operation: Operation,
}

impl Request {
    fn parse(bytes: &[u8]) -> Option<Self> {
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
}

pub(crate) enum Reply {
    Done,
    Opened(Handle),
    /// An ioctl's return value.
    Returned(i32),
    Polled(PollFlags),
}

pub(crate) fn open_channel() -> Result<File> {
    File::options().read(true).write(true).open("/dev/cuse").map_err(|error| {
        anyhow!("cannot open /dev/cuse: {error}; run `modprobe cuse` as root, or start this container with `--device /dev/cuse`")
    })
}

/// Which numbers a lease's nodes get.
#[derive(Serialize, Deserialize)]
pub(crate) enum Numbering {
    Lowest,
    /// Minors in turn, from this one.
    From(u32),
    /// By their paths below `/dev`.
    Kept(Vec<(String, DeviceNumber)>),
}

impl Numbering {
    fn choose(&self, path: &str) -> Result<DeviceNumber> {
        match self {
            Self::Lowest => Ok(free_number()),
            Self::From(minor) => Ok(DeviceNumber { minor: *minor, ..free_number() }),
            Self::Kept(nodes) => {
                let found = nodes.iter().find(|node| node.0 == path).map(|node| node.1);
                found.with_context(|| format!("/dev/{path} is new since the lease was made"))
            }
        }
    }
}

/// The daemon's end of one node, which exists for as long as this is open.
pub(crate) struct Channel(File);

impl Channel {
    /// Makes a node. All of ours share one major: the kernel has only about 140 to hand out.
    pub(crate) fn register(path: &str, numbering: &mut Numbering) -> Result<(Self, DeviceNumber)> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        // Another cused may take the same minor first.
        for _ in 0..32 {
            let name = format!(
                "{NAME_PREFIX}{}-{}",
                std::process::id(),
                SERIAL.fetch_add(1, Ordering::Relaxed)
            );
            let channel = Self(open_channel()?);
            channel.initialise(&name, numbering.choose(path)?).context("cannot set up CUSE")?;
            if let Some(number) = registered_number(&name) {
                if let Numbering::From(minor) = numbering {
                    *minor += 1;
                }
                return Ok((channel, number));
            }
        }
        bail!("the kernel refused to make a CUSE node; `dmesg` says why")
    }

    /// The kernel has made the node, or refused to, by the time that this returns.
    fn initialise(&self, name: &str, number: DeviceNumber) -> Result<()> {
        let request = self.receive()?;
        ensure!(
            request.operation == Operation::Init,
            "its first request was {:?}",
            request.operation
        );
        // struct cuse_init_out
        let mut words = vec![
            VERSION[0],
            VERSION[1],
            0,
            UNRESTRICTED_IOCTL,
            MAX_TRANSFER,
            MAX_TRANSFER,
            number.major,
            number.minor,
        ];
        words.extend([0; 10]);
        let body = words
            .into_iter()
            .flat_map(u32::to_ne_bytes)
            .chain(format!("DEVNAME={name}\0").into_bytes());
        Ok(self.send(request.unique, 0, &body.collect::<Vec<u8>>())?)
    }

    pub(crate) fn receive(&self) -> io::Result<Request> {
        let mut buffer = [0; BUFFER_SIZE];
        loop {
            match (&self.0).read(&mut buffer) {
                Ok(size) => {
                    return Request::parse(&buffer[..size])
                        .ok_or_else(|| io::Error::other("a request was cut short"));
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn reply(&self, request: &Request, reply: Result<Reply, Errno>) -> io::Result<()> {
        // struct fuse_open_out and struct fuse_ioctl_out both start with the value, and are 16 bytes.
        let padded = |value: &[u8]| [value, &[0; 16][value.len()..]].concat();
        match reply {
            Ok(Reply::Done) => self.send(request.unique, 0, &[]),
            Ok(Reply::Opened(handle)) => {
                self.send(request.unique, 0, &padded(&handle.0.to_ne_bytes()))
            }
            Ok(Reply::Returned(value)) => {
                self.send(request.unique, 0, &padded(&value.to_ne_bytes()))
            }
            Ok(Reply::Polled(events)) => self.send(
                request.unique,
                0,
                &u64::from(events.bits().cast_unsigned()).to_le_bytes(),
            ),
            Err(errno) => self.send(request.unique, -(errno as i32), &[]),
        }
    }

    /// Has a waiter poll again.
    pub(crate) fn wake(&self, waiter: Waiter) -> io::Result<()> {
        self.send(0, NOTIFY_POLL, &waiter.0.to_ne_bytes())
    }

    /// With no request to answer, `unique` is 0 and `error` says what the message is.
    fn send(&self, unique: u64, error: i32, body: &[u8]) -> io::Result<()> {
        let length = u32::try_from(OUT_HEADER_SIZE + body.len()).map_err(io::Error::other)?;
        let message =
            [&length.to_ne_bytes()[..], &error.to_ne_bytes(), &unique.to_ne_bytes(), body].concat();
        match (&self.0).write(&message) {
            // The caller has stopped waiting.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.map(drop),
        }
    }
}

fn registered_number(name: &str) -> Option<DeviceNumber> {
    DeviceNumber::parse(&fs::read_to_string(format!("/sys/class/cuse/{name}/dev")).ok()?)
}

/// The lowest free minor of our major, or major 0, which asks the kernel for one.
fn free_number() -> DeviceNumber {
    let names = fs::read_dir("/sys/class/cuse")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let taken: Vec<DeviceNumber> = names
        .filter(|name| name.starts_with(NAME_PREFIX))
        .filter_map(|name| registered_number(&name))
        .collect();
    let mut number = DeviceNumber {
        major: taken.iter().map(|number| number.major).max().unwrap_or(0),
        minor: 0,
    };
    while taken.contains(&number) {
        number.minor += 1;
    }
    number
}
