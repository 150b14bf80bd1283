//! The driver's libraries, by the names under which programs load and link them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use capabilities::nvidia::Version;

use super::elf::Elf;

pub(super) const CUDA: &str = "libcuda.so.1";
/// The loaders and linkers of Red Hat's and of Debian's images search one of these each.
pub(super) const LIBRARY_DIRS: [&str; 2] = ["/usr/lib64", "/usr/lib"];

const PREFIXES: [&str; 5] =
    ["libcuda.", "libcudadebugger.", "libnvcuvid.", "libnvidia-", "libnvoptix."];
/// Links that programs rely on and that a host may lack, each with its target.
const LINKS: [(&str, &str); 3] = [
    ("libcuda.so", CUDA),
    ("libGLX_indirect.so.0", "libGLX_nvidia.so.0"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow.so.1"),
];
/// A name that ends in a lower version than this has the library's own, and not the driver's.
const FIRST_BRANCH: u32 = 100;

/// Whether a file's name is that of one of the driver's libraries.
pub(super) fn is_library(name: &str) -> bool {
    let is_nvidias = PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || (name.starts_with("lib") && name.contains("_nvidia."))
        || LINKS.iter().any(|link| link.0 == name);
    is_nvidias
        && (name.ends_with(".so") || name.contains(".so."))
        && !name.starts_with("libnvidia-container")
        && !name.contains('/')
}

/// Splits `libcuda.so.550.163.01` into `libcuda` and the driver's version.
pub(super) fn split_version(name: &str) -> Option<(&str, Version)> {
    let (stem, version) = name.split_once(".so.")?;
    Some((stem, version.parse().ok().filter(|it: &Version| it.branch() >= FIRST_BRANCH)?))
}

/// Each name with its file. A link is a second name for the same file.
#[derive(Clone, Default)]
pub(super) struct Libraries(BTreeMap<String, PathBuf>);

impl Libraries {
    /// Adds a file, unless the name is taken or the file is for another architecture.
    pub(super) fn add(&mut self, name: &str, file: &Path) {
        if !self.0.contains_key(name) && file.is_file() && !Elf::is_foreign(file) {
            self.0.insert(name.to_owned(), file.to_owned());
        }
    }

    /// Adds the links that `ldconfig` would make, and those of `LINKS`.
    pub(super) fn add_links(&mut self) {
        // In reverse, so that the later of two versions gets the link.
        for file in self.0.clone().into_values().rev() {
            if let Some(soname) = Elf::open(&file).and_then(|elf| elf.soname())
                && is_library(&soname)
            {
                self.0.entry(soname).or_insert(file);
            }
        }
        for (link, target) in LINKS {
            if let Some(file) = self.0.get(target).cloned() {
                self.0.insert(link.to_owned(), file);
            }
        }
    }

    /// Has `preferred`'s files take the place of these, for the linker too.
    pub(super) fn prefer(&mut self, preferred: &Self) {
        for (name, file) in &mut self.0 {
            if let Some(other) = name.strip_suffix(".so").and_then(|it| preferred.by_stem(it)) {
                *file = other.to_owned();
            }
        }
        self.0.extend(preferred.0.clone());
    }

    pub(super) fn get(&self, name: &str) -> Option<&Path> {
        self.0.get(name).map(PathBuf::as_path)
    }

    /// The file that takes the place of an image's file of this name, from any driver.
    pub(super) fn replacement(&self, name: &str) -> Option<&Path> {
        self.get(name).or_else(|| self.by_stem(split_version(name)?.0))
    }

    /// The file that the loader takes for `libcuda`: the shortest name is the soname.
    fn by_stem(&self, stem: &str) -> Option<&Path> {
        let prefix = format!("{stem}.so.");
        let versions = self.iter().filter(|library| library.0.starts_with(&prefix));
        Some(versions.min_by_key(|library| library.0.len())?.1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.0.iter().map(|(name, file)| (name.as_str(), file.as_path()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<BTreeMap<String, PathBuf>> for Libraries {
    fn from(files: BTreeMap<String, PathBuf>) -> Self {
        Self(files)
    }
}

impl From<Libraries> for BTreeMap<String, PathBuf> {
    fn from(libraries: Libraries) -> Self {
        libraries.0
    }
}
