//! Thin wrappers of system calls. All of cused's `unsafe` code is here.

#![allow(unsafe_code)]

pub(crate) mod blocks;
pub(crate) mod cgroup;
pub(crate) mod device_rules;
pub(crate) mod empty_root;
pub(crate) mod fds;
pub(crate) mod file_handle;
pub(crate) mod ioctl;
pub(crate) mod libcuda;
pub(crate) mod listener;
pub(crate) mod mountinfo;
pub(crate) mod mseal;
pub(crate) mod nodes;
pub(crate) mod threads;
#[cfg(target_arch = "x86_64")]
pub(crate) mod tracee;
