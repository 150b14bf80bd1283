//! How a request reaches the worker, and its reply the caller: by CUSE, or by a seccomp
//! notification.

mod caller;
mod caller_cache;
pub(crate) mod cuse;
mod files;
mod interface;
mod notify;
mod request;

pub(crate) use self::caller::{Caller, has_thread_pidfds};
pub(crate) use self::caller_cache::{KnownSealed, size_caller_caches};
pub(crate) use self::files::{Opener, Opening, RealFiles, WHICH_OPEN, path_in_proc};
pub(crate) use self::interface::{Refusal, Server, Transport};
pub(crate) use self::notify::NotifyTransport;
pub(crate) use self::request::{Protection, Request};
pub(crate) use crate::sys::listener::{Reply, Tag};
