//! The public items of each library that ships.

#![allow(dead_code, deprecated, unused_imports, clippy::all)]

mod capabilities;
mod gpugate_device_plugin;
mod launch;
mod nccl;
mod service;
mod sysfsd;
mod tablegen;
mod topology;
