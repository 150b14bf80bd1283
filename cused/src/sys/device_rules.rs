//! The device rules of cgroup v2, which are an eBPF program.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::Result;
use nix::errno::Errno;

/// A character device, or with no minor all those of a major.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub(crate) major: u32,
    pub(crate) minor: Option<u32>,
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

/// The rules of the cgroups above still apply.
const ALLOW_MULTI: u32 = 2;

/// Lets the processes of a cgroup open and make only these devices.
pub(crate) fn attach(cgroup: &OwnedFd, allowed: &[Allowed]) -> Result<()> {
    attach_as(cgroup, allowed, ALLOW_MULTI)
}

/// Like [`attach`], but takes the place of a program that was attached as the cgroup's only one.
pub(crate) fn replace(cgroup: &OwnedFd, allowed: &[Allowed]) -> Result<()> {
    // The kernel wants the flags with which the cgroup's present programs were attached.
    attach_as(cgroup, allowed, 0).or_else(|_| attach(cgroup, allowed))
}

fn attach_as(cgroup: &OwnedFd, allowed: &[Allowed], flags: u32) -> Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;

    #[repr(C)]
    struct Load(u32, u32, *const Instruction, *const libc::c_char);
    #[repr(C)]
    struct Attach(i32, i32, u32, u32);

    let program = program(allowed);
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
    let attach = Attach(cgroup.as_raw_fd(), loaded.as_raw_fd(), ATTACH_CGROUP_DEVICE, flags);
    // SAFETY: `attach` is the start of `union bpf_attr` for this command.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_ATTACH, &raw const attach, size_of::<Attach>())
    })?;
    Ok(())
}
