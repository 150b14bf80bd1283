//! Forwarding: the worker runs its own copy of an NVIDIA ioctl, and hands the caller the result.

mod arena;
mod clients;
mod repeats;
mod uvm_init;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use capabilities::nvidia::{Answer, Call, Denial, Effect, FdKind, Filter, Node, Verdict};
use nix::errno::Errno;

pub(crate) use self::arena::run;
use self::clients::Clients;
use self::repeats::Repeats;
use self::uvm_init::UvmInit;
use super::dispatch::Outcome;
use super::journal::{Entry, Fate, Journal};
use super::request::Request;
use crate::lease::Lease;

pub(super) struct Forwarder<'a> {
    filter: &'a Filter,
    clients: Clients,
    repeats: Repeats,
    uvm_init: UvmInit,
}

impl<'a> Forwarder<'a> {
    pub(super) fn new(lease: &Lease, filter: &'a Filter) -> anyhow::Result<Self> {
        let uvm_init = UvmInit::start(lease)?;
        Ok(Self { filter, clients: Clients::default(), repeats: Repeats::default(), uvm_init })
    }

    pub(super) fn serve(&self, request: &Request<'_>, node: Node, journal: &Journal) -> Outcome {
        let outcome = self.repeats.once(request, || self.serve_once(request, node, journal));
        outcome.unwrap_or_else(Outcome::Fail)
    }

    /// An error means that nothing has changed, so that the request may be made again.
    fn serve_once(
        &self,
        request: &Request<'_>,
        node: Node,
        journal: &Journal,
    ) -> Result<Outcome, Errno> {
        let memory = request.memory()?;
        let decision = self.filter.decide(node, request.ioctl, &request.caller);
        let record = |fate| {
            journal.record(&Entry {
                request,
                name: &decision.request,
                needs: decision.needs,
                fate,
            });
        };
        let deny = |denial: Denial, answer| {
            request.still_waits()?;
            record(Fate::Denied(denial.to_string()));
            Ok(give(&memory, answer))
        };
        let (mut call, in_caller) = match decision.verdict {
            Verdict::Deny(denial, answer) => return deny(denial, answer),
            Verdict::Forward(call) => (call, false),
            Verdict::InCaller(call) => (call, true),
        };
        if !request.is_trapped() && (in_caller || call.needs_profile()) {
            return deny(Denial::NeedsProfile, call.refusal(Denial::NeedsProfile));
        }
        let target = request.real_file()?;
        // It keeps each client the lease's until the driver has answered.
        let Some(_proof) = self.clients.prove(self.filter.abi(), &call, request, &target) else {
            return deny(Denial::ForeignClient, call.refusal(Denial::ForeignClient));
        };
        if in_caller {
            record(Fate::InCaller);
            return Ok(Outcome::Continue);
        }

        let named = call.fds().map(|fd| match fd.kind {
            FdKind::Foreign => request.foreign_file(fd.number),
            _ => request.named_file(fd.number),
        });
        let named: Vec<_> = named.collect();
        call.replace_fds(named.iter().map(|file| file.as_ref().map(|file| file.as_raw_fd())));
        request.still_waits()?;
        let result = match call.effect() {
            Effect::InitializesUvm => self.uvm_init.run(&mut call, target.as_fd()),
            _ => run(&mut call, target.as_fd()),
        };
        record(Fate::Forwarded(result, call.status()));

        let made = result.ok().and(call.made());
        let mut dma_buf = None;
        match (call.effect(), made) {
            (Effect::NewClient, Some(client)) => self.clients.remember(client, request),
            (Effect::FreesClient(client), _) => self.clients.forget(client),
            #[allow(unsafe_code)]
            (Effect::NewDmaBuf, Some(fd)) => {
                // SAFETY: the driver has just put this descriptor in our table, for nobody else.
                dma_buf = Some(unsafe { OwnedFd::from_raw_fd(fd.cast_signed()) });
            }
            _ => {}
        }
        reply(request, &memory, call, dma_buf)
            .map(|failure| failure.unwrap_or(result.map_or_else(Outcome::Fail, Outcome::Return)))
    }
}

/// Writes the driver's answer into the caller. It gives an outcome only if that fails.
fn reply(
    request: &Request<'_>,
    memory: &File,
    call: Call<'_>,
    dma_buf: Option<OwnedFd>,
) -> Result<Option<Outcome>, Errno> {
    // A caller that has taken its call back may be using that memory for something else by now.
    if request.tag().is_none() {
        request.still_waits()?;
    }
    let reply = call.finish();
    // These come first: once the caller has a descriptor, it cannot be taken away again.
    if reply.writes.iter().any(|(address, bytes)| memory.write_all_at(bytes, *address).is_err()) {
        return Ok(Some(Outcome::Fail(Errno::EFAULT)));
    }
    let Some((dma_buf, (address, no_room))) = dma_buf.zip(reply.dma_buf) else { return Ok(None) };
    match request.give_file(dma_buf.as_fd()) {
        Ok(fd) => Ok(write(memory, address, fd.cast_unsigned())),
        // The call was taken back. Closing the dma-buf undoes it.
        Err(errno @ (Errno::ENOENT | Errno::ESRCH)) => Err(errno),
        Err(_) => Ok(Some(give(memory, no_room))),
    }
}

fn write(memory: &File, address: u64, word: u32) -> Option<Outcome> {
    memory.write_all_at(&word.to_le_bytes(), address).err().map(|_| Outcome::Fail(Errno::EFAULT))
}

fn give(memory: &File, answer: Answer) -> Outcome {
    match answer {
        Answer::Errno(errno) => Outcome::Fail(Errno::from_raw(errno)),
        Answer::Status { address, status } => {
            write(memory, address, status).unwrap_or(Outcome::Return(0))
        }
    }
}
