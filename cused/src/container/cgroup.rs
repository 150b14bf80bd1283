//! The device cgroup. It alone stops root from making a real node, or from reopening a promoted
//! fd through `/proc`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

use super::mountinfo;

const PREFIX: &str = "gpugate-";

/// A character device, or with no minor all those of a major.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    pub(super) major: u32,
    pub(super) minor: Option<u32>,
}

/// A cgroup below this process's own, whose limits therefore still apply.
pub(super) struct Cgroup {
    parent: File,
    name: String,
    dir: OwnedFd,
}

impl Cgroup {
    pub(super) fn create(allowed: &[Allowed]) -> Result<Self> {
        let path = own_cgroup()?;
        let cgroup = Self::make(&path)
            .with_context(|| format!("cannot make a cgroup in {}", path.display()))?;
        attach(&cgroup.dir, &program(allowed))
            .context("cannot set device rules; the kernel needs CONFIG_CGROUP_BPF")?;
        Ok(cgroup)
    }

    fn make(path: &Path) -> Result<Self> {
        let parent = File::open(path)?;
        let own = std::process::id();
        let has_ended = |pid: u32| pid == own || !Path::new(&format!("/proc/{pid}")).exists();
        // One stays behind if all of a run's processes are killed at once. The kernel refuses to
        // remove one that has a process.
        for name in
            fs::read_dir(path)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        {
            if name.strip_prefix(PREFIX).is_some_and(|pid| pid.parse().is_ok_and(has_ended)) {
                let _ = unlinkat(&parent, &name, AtFlags::REMOVEDIR);
            }
        }
        let name = format!("{PREFIX}{own}");
        mkdirat(&parent, &name, Mode::from(0o755))?;
        let dir = openat(&parent, &name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { parent, name, dir })
    }

    /// A step that moves the process that runs it into the cgroup.
    pub(super) fn joiner(&self) -> Result<impl FnMut() -> io::Result<()> + use<>> {
        let mut procs = File::from(openat(
            &self.dir,
            "cgroup.procs",
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        Ok(move || procs.write_all(b"0"))
    }

    /// The keeper and the supervisor both try, as either may have been killed.
    pub(super) fn remove(&self) {
        let _ = unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.remove();
    }
}

fn own_cgroup() -> Result<PathBuf> {
    let groups =
        fs::read_to_string("/proc/self/cgroup").context("cannot read /proc/self/cgroup")?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).map(Path::new);
    let mut mounts = mountinfo::read()?.into_iter().filter(|mount| mount.kind == "cgroup2");
    mounts
        .find_map(|mount| Some(mount.point.join(own?.strip_prefix(&mount.root).ok()?)))
        .context("cgroup v2 is not mounted, and the device rules need it; boot with systemd.unified_cgroup_hierarchy=1")
}

/// `struct bpf_insn`: the opcode, the registers (source above destination), a jump and a constant.
#[repr(C)]
#[derive(Clone, Copy)]
struct Instruction(u8, u8, i16, u32);

/// An eBPF program over `struct bpf_cgroup_dev_ctx` that returns 1 for an allowed device.
fn program(allowed: &[Allowed]) -> Vec<Instruction> {
    const CHARACTER_DEVICE: u32 = 2;
    let (kind, major, minor) = (2, 3, 4);
    let load = |register: u8, offset| Instruction(0x61, 0x10 | register, offset, 0);
    let skip_unless = |register, value, skip| Instruction(0x55, register, skip, value);
    let finish = |value| [Instruction(0xb7, 0, 0, value), Instruction(0x95, 0, 0, 0)];

    // The upper half of the first word is the kind of access, which makes no difference here.
    let mut program =
        vec![load(kind, 0), Instruction(0x57, kind, 0, 0xffff), load(major, 4), load(minor, 8)];
    for device in allowed {
        let rest = i16::from(device.minor.is_some()) + 2;
        program.extend([
            skip_unless(kind, CHARACTER_DEVICE, rest + 1),
            skip_unless(major, device.major, rest),
        ]);
        program.extend(device.minor.map(|number| skip_unless(minor, number, 2)));
        program.extend(finish(1));
    }
    program.extend(finish(0));
    program
}

#[allow(unsafe_code)]
fn attach(cgroup: &OwnedFd, program: &[Instruction]) -> Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;
    /// The rules of the cgroups above still apply.
    const ALLOW_MULTI: u32 = 2;

    #[repr(C)]
    struct Load(u32, u32, *const Instruction, *const libc::c_char);
    #[repr(C)]
    struct Attach(i32, i32, u32, u32);

    let load = Load(
        PROG_TYPE_CGROUP_DEVICE,
        program.len().try_into()?,
        program.as_ptr(),
        c"Apache-2.0".as_ptr(),
    );
    // SAFETY: `load` is the start of `union bpf_attr` for this command, and its pointers are live.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_LOAD, &raw const load, size_of::<Load>())
    })?;
    // SAFETY: the result is a new descriptor that nothing else owns.
    let loaded = unsafe { OwnedFd::from_raw_fd(fd.try_into()?) };
    let attach = Attach(cgroup.as_raw_fd(), loaded.as_raw_fd(), ATTACH_CGROUP_DEVICE, ALLOW_MULTI);
    // SAFETY: `attach` is the start of `union bpf_attr` for this command.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attach, size_of::<Attach>())
    })?;
    Ok(())
}
