//! NVIDIA's libraries, programs and vendor files: finding them on the host, and giving them to a
//! container whose image is not trusted.

mod compat;
mod elf;
mod host;
mod image;
mod install;
mod ld_cache;
mod libraries;
#[cfg(test)]
mod tests;

pub(crate) use self::host::{DriverFiles, is_driver_file};
pub(crate) use self::image::Image;
pub(super) use self::install::Installer;
pub(crate) use self::install::mounted_ld_cache;
