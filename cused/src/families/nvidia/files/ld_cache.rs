//! glibc's `ld.so.cache`. It is read in all three formats, and written in the new one.
//!
//! ```text
//! old:     header, entries, strings
//! new:     header, entries, strings, extensions
//! compat:  the old header and entries, and then a whole new cache
//! ```

use std::cmp::Reverse;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Of a cache, and of its strings once each entry has its own. Large images have 100 KiB.
pub(super) const MAX_BYTES: usize = 8 << 20;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const OLD_HEADER: usize = 16;
const OLD_ENTRY: usize = 12;
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const NEW_HEADER: usize = 48;
const NEW_ENTRY: usize = 24;
/// Where the new header has the extensions' offset in the file.
const EXTENSIONS_FIELD: usize = 32;
const EXTENSIONS_MAGIC: u32 = 0xeaa4_2174;
const EXTENSION: usize = 16;
const HWCAPS_TAG: u32 = 1;
const LITTLE_ENDIAN: u32 = 2;

/// An entry's flags for a 64-bit glibc library of this architecture.
#[cfg(target_arch = "x86_64")]
const NATIVE: u32 = 0x0303;
#[cfg(target_arch = "aarch64")]
const NATIVE: u32 = 0x0a03;

#[derive(Debug)]
struct Entry {
    flags: u32,
    name: Vec<u8>,
    path: Vec<u8>,
    /// The new format's `osversion` and `hwcap`, which are only copied.
    conditions: [u8; 12],
}

#[derive(Debug, Default)]
pub(super) struct LdCache {
    entries: Vec<Entry>,
    /// The subdirectories of `glibc-hwcaps`, which entries name by index.
    hwcaps: Vec<Vec<u8>>,
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// What strings' offsets count from.
    base: usize,
    /// Many entries may share one long string.
    budget: usize,
}

impl Reader<'_> {
    fn array<const N: usize>(&self, at: usize) -> Result<[u8; N]> {
        let found = self.bytes.get(at..).and_then(<[u8]>::first_chunk).copied();
        found.with_context(|| format!("it ends before byte {}", at + N))
    }

    fn word(&self, at: usize) -> Result<u32> {
        self.array(at).map(u32::from_le_bytes)
    }

    fn size(&self, at: usize) -> Result<usize> {
        Ok(self.word(at)? as usize)
    }

    /// The string whose offset is at `at`.
    fn string(&mut self, at: usize) -> Result<Vec<u8>> {
        let rest = self.bytes.get(self.base + self.size(at)?..).unwrap_or_default();
        let text = CStr::from_bytes_until_nul(rest).ok();
        let text = text.with_context(|| format!("the offset at byte {at} leads to no string"))?;
        let left = self.budget.checked_sub(text.count_bytes() + 1);
        self.budget = left.with_context(|| format!("its strings exceed {MAX_BYTES} bytes"))?;
        Ok(text.to_bytes().to_vec())
    }

    fn entries(&mut self, first: usize, count: usize, size: usize) -> Result<Vec<Entry>> {
        let entry = |at| {
            Ok(Entry {
                flags: self.word(at)?,
                name: self.string(at + 4)?,
                path: self.string(at + 8)?,
                conditions: if size == NEW_ENTRY { self.array(at + 12)? } else { [0; 12] },
            })
        };
        (0..count).map(|index| first + index * size).map(entry).collect()
    }

    fn hwcaps(&mut self) -> Result<Vec<Vec<u8>>> {
        let start = self.size(self.base + EXTENSIONS_FIELD)?;
        if start == 0 {
            return Ok(Vec::new());
        }
        ensure!(self.word(start)? == EXTENSIONS_MAGIC, "it has no extensions at byte {start}");
        for at in (0..self.size(start + 4)?).map(|index| start + 8 + index * EXTENSION) {
            if self.word(at)? == HWCAPS_TAG {
                let (first, size) = (self.size(at + 8)?, self.size(at + 12)?);
                return (first..first + size).step_by(4).map(|at| self.string(at)).collect();
            }
        }
        Ok(Vec::new())
    }
}

impl LdCache {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader { bytes, base: 0, budget: MAX_BYTES };
        let is_new = |at: usize| bytes.get(at..).is_some_and(|rest| rest.starts_with(NEW_MAGIC));
        if bytes.starts_with(OLD_MAGIC) {
            let count = reader.size(OLD_HEADER - 4)?;
            reader.base = OLD_HEADER + count * OLD_ENTRY;
            if !is_new(reader.base.next_multiple_of(8)) {
                let entries = reader.entries(OLD_HEADER, count, OLD_ENTRY)?;
                return Ok(Self { entries, hwcaps: Vec::new() });
            }
            reader.base = reader.base.next_multiple_of(8);
        }
        ensure!(is_new(reader.base), "it does not begin as a loader's cache does");
        let count = reader.size(reader.base + NEW_MAGIC.len())?;
        let entries = reader.entries(reader.base + NEW_HEADER, count, NEW_ENTRY)?;
        Ok(Self { entries, hwcaps: reader.hwcaps()? })
    }

    /// The name and path of each library for this architecture.
    pub(super) fn libraries(&self) -> impl Iterator<Item = (&str, &Path)> {
        let native = self.entries.iter().filter(|entry| entry.flags == NATIVE);
        native.filter_map(|entry| {
            Some((str::from_utf8(&entry.name).ok()?, Path::new(OsStr::from_bytes(&entry.path))))
        })
    }

    /// Makes `path` the only library of this name and architecture.
    pub(super) fn set(&mut self, name: &str, path: &Path) {
        let (name, path) = (name.as_bytes().to_vec(), path.as_os_str().as_bytes().to_vec());
        self.entries.retain(|entry| entry.flags != NATIVE || entry.name != name);
        self.entries.insert(0, Entry { flags: NATIVE, name, path, conditions: [0; 12] });
    }

    pub(super) fn into_bytes(mut self) -> Result<Vec<u8>> {
        // The loader bisects, and takes the first entry of a name that suits it.
        self.entries.sort_by_cached_key(|entry| Reverse(sort_key(&entry.name)));
        let word = |value: usize| u32::try_from(value).map(u32::to_le_bytes);
        let base = NEW_HEADER + self.entries.len() * NEW_ENTRY;
        let (mut entries, mut hwcaps, mut strings) = (Vec::new(), Vec::new(), Vec::new());
        let mut add_string = |text: &[u8]| {
            let offset = word(base + strings.len());
            strings.extend(text.iter().chain(&[0]));
            offset
        };
        for entry in &self.entries {
            entries.extend(entry.flags.to_le_bytes());
            entries.extend(add_string(&entry.name)?);
            entries.extend(add_string(&entry.path)?);
            entries.extend(entry.conditions);
        }
        for name in &self.hwcaps {
            hwcaps.extend(add_string(name)?);
        }
        strings.resize(strings.len().next_multiple_of(4), 0);

        let extensions = if hwcaps.is_empty() { 0 } else { base + strings.len() };
        let mut bytes = NEW_MAGIC.to_vec();
        bytes.extend(word(self.entries.len())?);
        bytes.extend(word(strings.len())?);
        bytes.extend(LITTLE_ENDIAN.to_le_bytes());
        bytes.extend(word(extensions)?);
        bytes.resize(NEW_HEADER, 0);
        bytes.extend(entries.into_iter().chain(strings));
        if !hwcaps.is_empty() {
            let (count, flags) = (1, 0);
            bytes.extend(
                [EXTENSIONS_MAGIC, count, HWCAPS_TAG, flags].map(u32::to_le_bytes).concat(),
            );
            bytes.extend(word(extensions + 8 + EXTENSION)?);
            bytes.extend(word(hwcaps.len())?);
            bytes.extend(hwcaps);
        }
        Ok(bytes)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    Byte(c_char),
    Number(u32),
}

/// The loader's order of names: digits compare as numbers, and come after all other bytes.
fn sort_key(name: &[u8]) -> Vec<Token> {
    let add_digit = |sum: u32, digit: &u8| sum.wrapping_mul(10).wrapping_add((digit - b'0').into());
    let token = |run: &[u8]| match run[0] {
        b'0'..=b'9' => Token::Number(run.iter().fold(0, add_digit)),
        byte => Token::Byte(c_char::from_ne_bytes([byte])),
    };
    let runs = name.chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit());
    runs.map(token).chain([Token::Byte(0)]).collect()
}
