//! End-to-end tests, which run as root inside `integration/vm`, one at a time.

#![allow(clippy::unwrap_used)]

mod boundary;
mod cache;
mod endings;
mod fence;
mod libraries;
mod limits;
mod live;
mod nics;
mod parity;
mod rootless;
mod sealing;
mod traffic;

use integration::guest::{AS_NOBODY, WAITING, assert_lines, public_copy, root_seen_by};

const LEASE: &str = "cused run --uverbs uverbs0 --";
const CLIENT: &str = concat!(env!("OUT_DIR"), "/client");
/// Where the other C programs of this folder are.
const BUILT: &str = env!("OUT_DIR");
