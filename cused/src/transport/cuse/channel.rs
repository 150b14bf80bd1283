//! Making a CUSE node, and the worker's end of it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use topology::DeviceNumber;

use super::numbering::{NAME_PREFIX, Numbering, registered_number};
use super::wire::{self, CuseReply, CuseRequest, Operation, Waiter};

pub(crate) fn open_channel() -> Result<File> {
    File::options().read(true).write(true).open("/dev/cuse").map_err(|error| {
        anyhow!("cannot open /dev/cuse: {error}; run `modprobe cuse` as root, or start this container with `--device /dev/cuse`")
    })
}

/// The worker's end of one node. The node exists for as long as its channel is open.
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
        Ok(self.send(&request.introduce(name, number))?)
    }

    pub(crate) fn receive(&self) -> io::Result<CuseRequest> {
        let mut buffer = [0; wire::BUFFER_SIZE];
        loop {
            match (&self.0).read(&mut buffer) {
                Ok(size) => {
                    return CuseRequest::parse(&buffer[..size])
                        .ok_or_else(|| io::Error::other("a request was cut short"));
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn reply(
        &self,
        request: &CuseRequest,
        reply: Result<CuseReply, Errno>,
    ) -> io::Result<()> {
        self.send(&request.answer(reply))
    }

    /// Has a waiter poll again.
    pub(crate) fn wake(&self, waiter: Waiter) -> io::Result<()> {
        self.send(&waiter.wake())
    }

    fn send(&self, message: &[u8]) -> io::Result<()> {
        match (&self.0).write(message) {
            // The caller has stopped waiting.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.map(drop),
        }
    }
}
