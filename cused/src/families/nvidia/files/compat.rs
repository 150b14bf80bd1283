//! An image's cuda-compat: a later libcuda, with its JIT, that is made to run on earlier drivers.

use std::path::Path;

use anyhow::Result;
use capabilities::nvidia::Version;
use serde::Deserialize;

use super::elf::Elf;
use super::image::{Handle, Image};
use super::libraries::{CUDA, Libraries, is_library, split_version};

/// Where NVIDIA's package puts it.
pub(super) const USUAL_DIR: &str = "/usr/local/cuda/compat";
const NOTE_OWNER: &str = "NVIDIA Corporation";
/// NVIDIA's packages have under twenty names.
const MAX_LIBRARIES: usize = 128;

/// The JSON in libcuda's `.note.cuda.fwd_compatibility`.
#[derive(Deserialize)]
struct Note {
    /// The branches that it runs on.
    driver: Vec<u32>,
}

pub(super) struct Compat {
    pub(super) libraries: Libraries,
    /// The paths in `libraries` lead to these.
    _files: Vec<Handle>,
}

impl Compat {
    /// The cuda-compat in `dir`, if there is one that is to be used with this driver.
    pub(super) fn find(image: &Image, dir: &Path, driver: &Version) -> Result<Option<Self>> {
        let names = image.list(dir, is_library)?;
        if names.len() > MAX_LIBRARIES {
            return Ok(None);
        }
        let (mut libraries, mut files) = (Libraries::default(), Vec::new());
        for name in names {
            if let Ok(file) = image.regular_file(&dir.join(&name)) {
                libraries.add(&name, &file.path());
                files.push(file);
            }
        }
        libraries.add_links();
        Ok(is_usable(&libraries, dir, driver).then_some(Self { libraries, _files: files }))
    }
}

fn is_usable(libraries: &Libraries, dir: &Path, driver: &Version) -> bool {
    let versioned = libraries.iter().filter_map(|library| split_version(library.0));
    let versions = Vec::from_iter(versioned.filter(|it| it.0 == "libcuda").map(|it| it.1));
    let ([version], Some(elf)) = (&versions[..], libraries.get(CUDA).and_then(Elf::open)) else {
        return false;
    };
    let parse = |text: &[u8]| serde_json::Deserializer::from_slice(text).into_iter().next()?.ok();
    match elf.notes(NOTE_OWNER).find_map(parse) {
        Some(Note { driver: branches }) => version > driver && branches.contains(&driver.branch()),
        // Without the note, only the directory's name tells it from a driver's own libcuda.
        None => dir.to_string_lossy().contains("compat") && version.branch() > driver.branch(),
    }
}
