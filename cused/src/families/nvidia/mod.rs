//! NVIDIA's GPUs: `/dev/nvidia*`. The worker runs its own copy of each allowed ioctl, unless the
//! isolation is direct.

mod call;
mod caps;
mod clients;
mod diagnose;
mod direct;
mod driver;
mod files;
mod gpu_list;
mod grant;
mod hints;
mod imex;
mod mig;
mod proxy;
mod real_nodes;
mod records;
mod repeats;
mod uvm_init;

use std::cell::LazyCell;
use std::path::Path;

use anyhow::Result;
use capabilities::Capabilities;
use service::config::Config;
use service::control::cused::{JoinReply, LeaseReply};
use topology::remap::MigRecord;

pub(crate) use self::driver::Module;
use self::files::Installer;
pub(crate) use self::files::{DriverFiles, Image, is_driver_file, mounted_ld_cache};
#[cfg(feature = "bench")]
pub(crate) use self::proxy::NvidiaProxy;
pub(crate) use self::real_nodes::real_nodes;
pub(crate) use self::records::offered_gpus;
use super::diagnosis::{Diagnosis, Host};
use super::family::{Catalog, Family, Proxy, Rootfs};
use super::granting::Granting;
use super::tables::TableOptions;
use crate::lease::{IoctlSet, ListedGpu};

pub(super) struct Nvidia;

impl Family for Nvidia {
    fn name(&self) -> &'static str {
        "nvidia"
    }

    fn grant(&self, granting: &mut Granting<'_>) -> Result<Option<Box<dyn Proxy>>> {
        grant::grant(granting)
    }

    fn ioctls_of_every_driver(&self, tables: &TableOptions) -> Result<Vec<IoctlSet>> {
        Ok(driver::ioctls_of(tables.usable()?))
    }

    fn open_file_prefixes(&self) -> &'static [&'static str] {
        &["/dev/nvidia", "/dmabuf:"]
    }

    fn catalog(&self) -> Option<Catalog> {
        let dir = Path::new(driver::PROC).join("gpus");
        Some(Catalog { class: "gpu", dir, aliases: driver::names_in, list_in: |new| &mut new.gpus })
    }

    fn diagnose(&self, host: &Host<'_>, report: &mut Diagnosis) {
        if Path::new(driver::PROC).exists() {
            diagnose::diagnose(host, report);
        } else {
            report.say("absent", "NVIDIA's driver");
        }
    }

    fn cover_proc(&self, proc: &Path, gpus: &[ListedGpu], instances: &[MigRecord]) -> Result<()> {
        gpu_list::hide_other_gpus(proc, gpus, instances)
    }

    fn covered_in_proc(&self) -> &'static [&'static str] {
        &[driver::PROC, gpu_list::MMAP_MIN_ADDR]
    }

    /// The files are looked up for each reply, as they may be installed or upgraded while a lease
    /// lasts. A CDI spec leaves them to its hook for the same reason.
    fn add_file_mounts(&self, config: &Config, replies: &mut [LeaseReply]) {
        let files = LazyCell::new(|| DriverFiles::find(&config.cused.nvidia_dirs));
        for reply in replies.iter_mut().filter(|reply| !reply.lease.gpus.is_empty()) {
            let lease = &mut reply.lease;
            let granted = lease.capabilities.parse().unwrap_or_default();
            // A record of an earlier release has the files that it was made with.
            lease.edits.mounts.retain(|mount| !is_driver_file(&mount.path));
            lease.edits.mounts.extend(files.mounts(granted));
            reply.warnings.extend(files.warning(granted));
        }
    }

    fn list_files(&self, config: &Config, granted: Capabilities, reply: &mut JoinReply) {
        if !reply.joined.gpus.is_empty() {
            let files = DriverFiles::find(&config.cused.nvidia_dirs);
            reply.libraries.extend(files.libraries());
            reply.files.extend(files.programs_and_vendor_files(granted));
        }
    }

    fn install_files(&self, rootfs: &Rootfs, reply: &JoinReply) -> Result<()> {
        let installer = Installer {
            image: Image::from(rootfs.root.try_clone()?),
            backing: Image::from(rootfs.backing.try_clone()?),
            is_read_only: rootfs.is_read_only,
            library_path: rootfs.library_path.clone(),
        };
        reply.files.iter().try_for_each(|file| installer.add_file(file))?;
        if !reply.libraries.is_empty() {
            installer.add_libraries(reply.libraries.clone(), &Module::loaded()?.version)?;
        }
        Ok(())
    }
}
