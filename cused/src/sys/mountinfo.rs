//! `/proc/self/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use launch::procfs::Task;
use topology::DeviceNumber;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    pub(crate) filesystem: DeviceNumber,
    /// The directory of the filesystem that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) kind: String,
}

pub(crate) fn read() -> Result<Vec<Mount>> {
    read_file("/proc/self/mountinfo".as_ref())
}

/// The mounts below another process's root.
pub(crate) fn of(process: Task) -> Result<Vec<Mount>> {
    read_file(&process.path("mountinfo"))
}

fn read_file(file: &Path) -> Result<Vec<Mount>> {
    let table = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ').skip(2);
    let filesystem = DeviceNumber::parse(str::from_utf8(fields.next()?).ok()?)?;
    let (root, point) = (unescape(fields.next()?)?, unescape(fields.next()?)?);
    let kind = fields.skip_while(|&field| field != b"-").nth(1)?;
    Some(Mount { filesystem, root, point, kind: String::from_utf8_lossy(kind).into_owned() })
}

/// White space and backslashes come as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}

#[test]
fn escapes_and_optional_fields_are_understood() {
    let mount = parse(br"36 35 0:2 /a /my\040chroot/sys\134 rw shared:1 master:2 - sysfs none rw");
    assert_eq!(
        mount,
        Some(Mount {
            filesystem: DeviceNumber { major: 0, minor: 2 },
            root: "/a".into(),
            point: r"/my chroot/sys\".into(),
            kind: "sysfs".into()
        })
    );
}
