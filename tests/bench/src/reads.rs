//! Reading cached files, and live ones.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use integration::wait_until;
use sysfsd::View;
use topology::{LiveSysfs, Selection};

use crate::scratch::Scratch;
use crate::table::{ratio, seconds};
use crate::timing::{medians, time};

/// What NCCL reads of a function. Not every function has them all.
const ATTRIBUTES: [&str; 8] = [
    "class",
    "device",
    "max_link_speed",
    "max_link_width",
    "numa_node",
    "subsystem_device",
    "subsystem_vendor",
    "vendor",
];
const PORT_STATE: &str = "class/infiniband/mlx5_0/ports/1/state";
/// Of lxcfs's files, the one that takes it least work.
const CPUS: &str = "devices/system/cpu/online";

/// One open, read and close. Gives the number of bytes.
fn read(path: &Path) -> std::io::Result<usize> {
    File::open(path)?.read(&mut [0; 256])
}

fn walk_once(sys: &Path) -> Result<usize> {
    let mut bytes = 0;
    for link in fs::read_dir(sys.join("bus/pci/devices"))? {
        let function = link?.path().canonicalize()?;
        bytes +=
            ATTRIBUTES.iter().filter_map(|name| read(&function.join(name)).ok()).sum::<usize>();
    }
    Ok(bytes)
}

pub(crate) fn walk(scratch: &Scratch) -> Result<()> {
    let _daemon = scratch.view_and_copy("/sys --all-pci");
    scratch.sh("mkdir real; mount --bind /sys real");
    let bytes = walk_once(&scratch.at("real"))?;
    ensure!(bytes > 0, "this machine has no PCI function to walk");
    let [mut view, mut real, mut copy] = ["view", "real", "copy"].map(|name| {
        let sys = scratch.at(name);
        move || {
            time(200, || {
                ensure!(walk_once(&sys)? == bytes, "{name} has other values");
                Ok(())
            })
        }
    });
    let [view, real, copy] = medians(31, [&mut view, &mut real, &mut copy])?;
    ratio("warm walk", "the kernel's sysfs", [view, real], 0.9, seconds);
    ratio("the same", "a copy on tmpfs", [view, copy], 1.6, seconds);
    Ok(())
}

/// Serves a preset whose ports are read from below `root`, as they would be from `/sys`.
pub(crate) fn serve_live(root: &Path, dir: &Path) -> Result<()> {
    let mut machine = topology::load("hgx-h100".as_ref(), &Selection::default())?;
    machine.live = Some(LiveSysfs::open(root)?);
    let (mounts, server) = View::new(machine).connect()?;
    let sessions = server.start()?;
    mounts.attach_at_once(dir)?;
    println!("serving");
    Ok(sessions.into_iter().try_for_each(|session| session.join())?)
}

/// The port's state is one of the kernel's own files, bound in its place.
pub(crate) fn live(scratch: &Scratch) -> Result<()> {
    let _preset = scratch.view_and_copy("hgx-h100");
    let mut daemon = scratch.start(&format!(
        "mount --bind /sys/{CPUS} copy/{PORT_STATE}; mkdir live; exec gpugate-bench serve-live copy live"
    ));
    daemon.await_output("serving");
    let _lxcfs = scratch.start(
        "mkdir lxcfs; mount -t tmpfs run /run; library=$(find \"$GPUGATE_LXCFS\" -name liblxcfs.so)
         LD_LIBRARY_PATH=${library%/*} exec \"$GPUGATE_LXCFS/usr/bin/lxcfs\" -f -p \"$PWD/pid\" \"$PWD/lxcfs\"",
    );
    let theirs = scratch.at("lxcfs/sys").join(CPUS);
    wait_until("lxcfs serves", || theirs.exists());

    let ours = scratch.at("live").join(PORT_STATE);
    ensure!(fs::read(&ours)? == fs::read(Path::new("/sys").join(CPUS))?, "the port is not live");
    let [mut ours, mut theirs] = [ours, theirs].map(|file| {
        move || {
            time(200, || {
                ensure!(read(&file)? > 0, "a file is empty");
                Ok(())
            })
        }
    });
    let times = medians(31, [&mut ours, &mut theirs])?;
    ratio("one live read", "lxcfs's `cpu/online`", times, 1.0, seconds);
    scratch.sh("umount --lazy /run");
    Ok(())
}
