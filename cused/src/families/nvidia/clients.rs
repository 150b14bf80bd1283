//! Proof that the clients which a request names are the lease's own.
//!
//! Callers choose their handles, and closing a file frees its clients unseen, so no list of ours
//! stays true. The driver does know which control file holds a client. So each time, the worker
//! asks it on a file of the lease's, and keeps that file open until the request is done.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use capabilities::nvidia::{Abi, Call, Effect};
use service::lock;

use super::call;
use crate::transport::{Caller, Request};

const MAX_HINTS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    By(usize),
    BeingFreed,
}

#[derive(Default)]
struct Uses {
    of: HashMap<u32, Use>,
    /// Waking is a system call even if no thread waits.
    waiting: usize,
}

#[derive(Default)]
pub(super) struct Clients {
    /// The process and descriptor that made each client. A hint only says where to look first.
    hints: Mutex<HashMap<u32, (Caller, RawFd)>>,
    /// Freeing a client waits for the calls that name it, or another lease could take its handle
    /// between their proof and their turn in the driver.
    uses: Mutex<Uses>,
    use_ended: Condvar,
}

/// While a proof lasts, its clients stay the lease's.
pub(super) struct Proof<'a> {
    clients: &'a Clients,
    handles: Vec<u32>,
    files: Vec<Arc<OwnedFd>>,
}

impl Clients {
    /// `control` is the index of the lease's `nvidiactl`, and `target` the file that the call is for.
    pub(super) fn prove(
        &self,
        abi: &Abi,
        call: &Call<'_>,
        request: &Request<'_>,
        control: usize,
        target: &Arc<OwnedFd>,
    ) -> Option<Proof<'_>> {
        let mut proof =
            self.reserve(call.clients(), matches!(call.effect(), Effect::FreesClient(_)));
        for &client in call.clients() {
            let holds = |file: &Arc<OwnedFd>| {
                abi.proof(client).is_some_and(|mut question| {
                    call::run(&mut question, file.as_fd()).is_ok() && question.status() == Some(0)
                })
            };
            let hint = lock(&self.hints).get(&client).copied();
            let own = std::iter::once_with(|| request.caller.0.descriptors()).flatten();
            let promoted = hint.into_iter().chain(own.map(|fd| (request.caller, fd)));
            let mut candidates = (request.device.index == control)
                .then(|| target.clone())
                .into_iter()
                .chain(
                    promoted.filter_map(|(holder, fd)| request.promoted_file(holder, fd, control)),
                )
                .chain(std::iter::once_with(|| request.unpromoted_files(control)).flatten());
            proof.files.push(candidates.find(holds)?);
        }
        Some(proof)
    }

    fn reserve(&self, handles: &[u32], frees: bool) -> Proof<'_> {
        let is_in_the_way = |current: &Use| frees || *current == Use::BeingFreed;
        let mut uses = lock(&self.uses);
        while handles.iter().any(|handle| uses.of.get(handle).is_some_and(is_in_the_way)) {
            uses.waiting += 1;
            uses = self.use_ended.wait(uses).unwrap_or_else(PoisonError::into_inner);
            uses.waiting -= 1;
        }
        for &handle in handles {
            let first = if frees { Use::BeingFreed } else { Use::By(0) };
            if let Use::By(calls) = uses.of.entry(handle).or_insert(first) {
                *calls += 1;
            }
        }
        Proof { clients: self, handles: handles.to_vec(), files: Vec::new() }
    }

    pub(super) fn remember(&self, client: u32, request: &Request<'_>) {
        // The thread may end long before its process does.
        let Some(hint) = request.caller.0.leader().map(Caller).zip(request.fd()) else { return };
        let mut hints = lock(&self.hints);
        if hints.len() >= MAX_HINTS {
            hints.retain(|_, (holder, fd)| holder.stat(*fd).is_ok());
            if hints.len() >= MAX_HINTS / 2 {
                hints.clear();
            }
        }
        hints.insert(client, hint);
    }

    pub(super) fn forget(&self, client: u32) {
        lock(&self.hints).remove(&client);
    }
}

impl Drop for Proof<'_> {
    fn drop(&mut self) {
        let mut uses = lock(&self.clients.uses);
        for handle in &self.handles {
            match uses.of.get_mut(handle) {
                Some(Use::By(calls @ 2..)) => *calls -= 1,
                _ => drop(uses.of.remove(handle)),
            }
        }
        if uses.waiting > 0 {
            self.clients.use_ended.notify_all();
        }
    }
}
