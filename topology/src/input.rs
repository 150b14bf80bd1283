//! A file as people save and send it: compressed or not, in UTF-8 or UTF-16, within limits.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use crate::error::{Error, Result, bail};

pub(crate) const MAX_BYTES: usize = 256 << 20;
const TAR_BLOCK: u64 = 512;

pub(crate) enum Input {
    Tar(Box<dyn Read>),
    Text(String),
}

pub(crate) fn check_size(bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        bail!("is past the limit of {} MiB", limit >> 20);
    }
    Ok(())
}

pub(crate) fn open(path: &Path, limit: usize) -> Result<Input> {
    let file = File::open(path).map_err(Error::new)?;
    let size = usize::try_from(file.metadata().map_err(Error::new)?.len()).unwrap_or(usize::MAX);
    let (start, file) = peek(io::BufReader::new(file))?;
    if is_tar(&start) {
        return Ok(Input::Tar(file));
    }
    check_size(size, limit)?;
    let (start, stream) = peek(decompress(&start, file)?)?;
    if is_tar(&start) {
        return Ok(Input::Tar(stream));
    }
    let mut bytes = Vec::new();
    stream.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    check_size(bytes.len(), limit)?;
    decode(&bytes).map(Input::Text)
}

/// Reads a text file as a source would be read.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, MAX_BYTES)
}

/// Like [`read_text`], for a format with a lower limit. It reads no more than `limit` bytes.
pub fn read_text_within(path: &Path, limit: usize) -> Result<String> {
    match open(path, limit.min(MAX_BYTES))? {
        Input::Text(text) => Ok(text),
        Input::Tar(_) => bail!("is a tarball, not text"),
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(format!("is damaged or cut short ({error}); copy it again"))
}

/// The first block, and the whole stream again: a pipe cannot be rewound.
fn peek(mut stream: impl Read + 'static) -> Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    stream.by_ref().take(TAR_BLOCK).read_to_end(&mut start).map_err(unreadable)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn is_tar(start: &[u8]) -> bool {
    matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start[..257].contains(&0)
}

fn decompress(start: &[u8], file: Box<dyn Read>) -> Result<Box<dyn Read>> {
    const XZ_MEMORY_KIB: u32 = 256 << 10;
    Ok(match start {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(file).map_err(unreadable)?)
        }
        [b'P', b'K', 3, 4, ..] => bail!("is a zip archive; unpack it, and name what was inside"),
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] | [b'%', b'P', b'D', b'F', ..] => {
            bail!("is a picture, not a machine; `lstopo node.xml` writes one that can be read")
        }
        _ => file,
    })
}

/// UTF-8, or UTF-16 with a byte-order mark, which PowerShell writes.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Error::new("is damaged UTF-16; save it as UTF-8"))
    };
    let text = match (bytes, str::from_utf8(bytes)) {
        ([0xff, 0xfe, rest @ ..], _) => utf16(rest, u16::from_le_bytes)?,
        ([0xfe, 0xff, rest @ ..], _) => utf16(rest, u16::from_be_bytes)?,
        (_, Ok(text)) => text.to_owned(),
        // In XML, only comments and products' names are ever more than ASCII.
        (_, Err(_)) if bytes.trim_ascii_start().starts_with(b"<") => {
            bytes.iter().copied().map(char::from).collect()
        }
        (_, Err(error)) => {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            bail!("line {line} is not UTF-8 text; save the file as UTF-8")
        }
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
