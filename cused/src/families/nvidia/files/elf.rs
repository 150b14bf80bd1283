//! A library's soname and notes. The file may be an image's, so every read is bounded.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache, ReadRef};

#[cfg(target_arch = "x86_64")]
const MACHINE: elf::Machine = elf::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: elf::Machine = elf::EM_AARCH64;

const MAX_SEGMENTS: u16 = 64;
/// Of a segment that is read whole.
const MAX_SEGMENT_BYTES: u64 = 64 << 10;

/// An ELF file for this architecture.
pub(super) struct Elf {
    data: ReadCache<File>,
    segments: Vec<ProgramHeader64<NativeEndian>>,
}

fn read(file: &Path) -> Option<ReadCache<File>> {
    // Another process's lease on the file would block the open.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file).ok().map(ReadCache::new)
}

fn native_header(data: &ReadCache<File>) -> Option<&FileHeader64<NativeEndian>> {
    FileHeader64::parse(data).ok().filter(|header| header.e_machine(NativeEndian) == MACHINE)
}

impl Elf {
    /// `file` must be a regular file.
    pub(super) fn open(file: &Path) -> Option<Self> {
        let data = read(file)?;
        let header = native_header(&data).filter(|it| it.e_phnum(NativeEndian) <= MAX_SEGMENTS)?;
        let segments = header.program_headers(NativeEndian, &data).ok()?.to_vec();
        Some(Self { data, segments })
    }

    /// Whether a regular file is ELF for another architecture, as a 32-bit library is.
    pub(super) fn is_foreign(file: &Path) -> bool {
        read(file).is_some_and(|data| {
            data.read_bytes_at(0, 4) == Ok(&elf::ELFMAG) && native_header(&data).is_none()
        })
    }

    fn small_segments(&self) -> impl Iterator<Item = &ProgramHeader64<NativeEndian>> {
        self.segments.iter().filter(|it| it.p_filesz(NativeEndian) <= MAX_SEGMENT_BYTES)
    }

    pub(super) fn soname(&self) -> Option<String> {
        let dynamic =
            self.small_segments().find_map(|it| it.dynamic(NativeEndian, &self.data).ok()?)?;
        let value =
            |tag| Some(dynamic.iter().find(|it| it.tag(NativeEndian) == tag)?.val(NativeEndian));
        let address = value(elf::DT_STRTAB)?.checked_add(value(elf::DT_SONAME)?)?;
        let mut loaded = self.segments.iter().filter(|it| it.p_type(NativeEndian) == elf::PT_LOAD);
        let range = loaded.find_map(|segment| {
            let (start, size) = segment.file_range(NativeEndian);
            let within = address.checked_sub(segment.p_vaddr(NativeEndian))?;
            (within < size).then_some(start.checked_add(within)?..start.checked_add(size)?)
        })?;
        String::from_utf8(self.data.read_bytes_at_until(range, 0).ok()?.to_vec()).ok()
    }

    /// The contents of the notes that `owner` has written.
    pub(super) fn notes<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let segments =
            self.small_segments().filter_map(|it| it.notes(NativeEndian, &self.data).ok()?);
        let notes = segments.flat_map(|notes| notes.map_while(Result::ok));
        notes.filter(|note| note.name() == owner.as_bytes()).map(|note| note.desc())
    }
}
