//! A worker's life: confining itself, and starting threads for each transport.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};

use super::advice::Advice;
use super::confine::{Confinement, Role};
use super::dispatch::Dispatcher;
use super::fatal::exit_on_error;
use super::journal::Journal;
use super::thread_pool;
use crate::families::{Helper, Holdings, Proxy};
use crate::lease::Lease;
use crate::lease::window::FilterFacts;
use crate::sys::{blocks, threads};
use crate::transport::cuse::{Channel, CuseTransport, Polls};
use crate::transport::{NotifyTransport, RealFiles, Server, Transport};

/// A lease whose devices have all been opened once.
pub(crate) struct Prepared<'a> {
    lease: &'a Lease,
    pub(crate) files: RealFiles<'a>,
    channels: Vec<(usize, Channel)>,
    proxies: Vec<(&'static str, Box<dyn Proxy>)>,
}

/// Takes the listener of a seccomp filter, and serves its calls on other threads.
pub(super) type Listen<'a> = &'a (dyn Fn(OwnedFd, FilterFacts) -> Result<()> + Sync);

impl<'a> Prepared<'a> {
    /// Also gives back the families' helper processes.
    pub(crate) fn new(lease: &'a Lease, holdings: Holdings) -> Result<(Self, Vec<Helper>)> {
        let Holdings { channels, openings, proxies, helpers } = holdings;
        let files = RealFiles::new(&lease.devices, openings)?;
        Ok((Self { lease, files, channels, proxies }, helpers))
    }

    /// Serves for as long as `control` runs.
    pub(super) fn serve(
        self,
        journal: Journal,
        role: Role,
        control: impl FnOnce(&Journal, Listen<'_>) -> Result<()>,
    ) -> Result<u8> {
        std::panic::set_hook(Box::new(|panic| exit_on_error(Err(anyhow!("{panic}")))));
        let Self { lease, mut files, channels, mut proxies } = self;
        let confinement = Confinement::new(lease, proxies.iter().map(|proxy| proxy.1.needs()));
        // Trim before a proxy forks, or its child keeps the freed pages.
        launch::heap::trim();
        for (_, proxy) in &mut proxies {
            proxy.start(&|name| confinement.apply_to_child(name))?;
        }
        let advice = (role == Role::Served).then(Advice::new);
        let (dispatcher, polls) = (&Dispatcher { proxies, journal, advice }, &Polls::new()?);
        if lease.forwards() {
            fix_address_space().context("the worker cannot reserve its memory")?;
        }
        confinement.apply(role, &mut files).context("the worker cannot confine itself")?;

        const NO_THREAD: &str = "cannot start a thread";
        let (files, limit) = (&files, if lease.forwards() { thread_pool::MAX_THREADS } else { 1 });
        // The threads never return, so the worker leaves by exiting.
        threads::scope(|scope| {
            for (index, channel) in &channels {
                let node = CuseTransport { channel, device: &lease.devices[*index], files, polls };
                let started = scope.spawn(move || serve_from(&node, dispatcher, limit));
                exit_on_error(started.context(NO_THREAD));
            }
            if lease.forwards() {
                exit_on_error(scope.spawn(|| exit_on_error(polls.watch())).context(NO_THREAD));
            }
            let listen = |listener, facts| {
                let filter =
                    NotifyTransport::new(listener, files, dispatcher.protection_under(facts));
                let serve = move || serve_from(&filter, dispatcher, limit);
                Ok(scope.spawn(move || match &dispatcher.advice {
                    Some(advice) => advice.while_listening(serve),
                    None => serve(),
                })?)
            };
            exit_on_error(control(&dispatcher.journal, &listen));
            dispatcher.journal.close();
            std::process::exit(0)
        })
    }
}

/// Serves until the transport's requests end, on up to `limit` threads.
pub(super) fn serve_from(transport: &impl Transport, server: &dyn Server, limit: usize) {
    let handle = |message, is_last_thread| transport.handle(message, server, is_last_thread);
    thread_pool::serve(limit, || transport.receive(), handle);
}

/// Maps all the memory that the worker is likely to need. [`blocks`] says why.
fn fix_address_space() -> Result<()> {
    // The kernel's thread that makes huge pages takes the same lock.
    nix::sys::prctl::set_thp_disable(true)?;
    launch::heap::reserve(32 << 20);
    // For 64 calls at once, each with a stack and two buffers, and for the threads that wait.
    Ok(blocks::reserve(3 * 64 + 32)?)
}
