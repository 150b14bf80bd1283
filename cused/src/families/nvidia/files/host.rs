//! Finding the driver's files on the host.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use capabilities::Capability::{Compute, Graphics, Utility};
use capabilities::{Capabilities, Capability};
use service::Mount;

use super::libraries::{CUDA, LIBRARY_DIRS, Libraries, is_library};

const PROGRAM_DIR: &str = "/usr/bin";
const PROGRAMS: [&str; 8] = [
    "nv-fabricmanager",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-debugdump",
    "nvidia-imex",
    "nvidia-imex-ctl",
    "nvidia-persistenced",
    "nvidia-smi",
];

/// Files that lead an API's loader to the driver: the capability that the API needs, the prefix
/// in the container, and the path below it.
const VENDOR_FILES: [(Capability, &str, &str); 13] = [
    (Compute, "/etc", "OpenCL/vendors/nvidia.icd"),
    (Graphics, "/etc", "vulkan/icd.d/nvidia_icd.json"),
    (Graphics, "/etc", "vulkan/icd.d/nvidia_icd.aarch64.json"),
    (Graphics, "/etc", "vulkan/icd.d/nvidia_icd.x86_64.json"),
    (Graphics, "/etc", "vulkan/icd.d/nvidia_layers.json"),
    (Graphics, "/etc", "vulkan/implicit_layer.d/nvidia_layers.json"),
    (Graphics, "/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"),
    (Graphics, "/usr/share", "egl/egl_external_platform.d/09_nvidia_wayland2.json"),
    (Graphics, "/usr/share", "egl/egl_external_platform.d/10_nvidia_wayland.json"),
    (Graphics, "/usr/share", "egl/egl_external_platform.d/15_nvidia_gbm.json"),
    (Graphics, "/usr/share", "egl/egl_external_platform.d/20_nvidia_xcb.json"),
    (Graphics, "/usr/share", "egl/egl_external_platform.d/20_nvidia_xlib.json"),
    (Graphics, "/usr/share", "nvidia/nvoptix.bin"),
];

/// The library without which a capability is of no use.
const ESSENTIAL: [(Capability, &str); 2] = [(Compute, CUDA), (Utility, "libnvidia-ml.so.1")];

/// What the host has of the driver's files at one moment.
pub(crate) struct DriverFiles<'a> {
    dirs: &'a [PathBuf],
    libraries: Libraries,
    /// Programs and vendor files, each with the capability that it needs.
    others: Vec<(Option<Capability>, Mount)>,
}

impl<'a> DriverFiles<'a> {
    /// Of files with the same name, the one in the earliest of `dirs` counts.
    pub(crate) fn find(dirs: &'a [PathBuf]) -> Self {
        let mut libraries = Libraries::default();
        dirs.iter().for_each(|dir| add_libraries(&mut libraries, dir));
        // Debian keeps the driver in a directory of its own, and links to only a part of it.
        let real = libraries.get(CUDA).and_then(|link| link.canonicalize().ok());
        if let Some(dir) = real.as_deref().and_then(Path::parent) {
            add_libraries(&mut libraries, dir);
        }
        libraries.add_links();

        let locate = |host_dirs: &[PathBuf], dir: &str, name: &str| {
            let host_path = host_dirs.iter().map(|dir| dir.join(name)).find(|it| it.is_file())?;
            Some(Mount { path: Path::new(dir).join(name), host_path })
        };
        let programs = PROGRAMS.map(|name| Some((None, locate(dirs, PROGRAM_DIR, name)?)));
        let data_dirs = data_dirs(dirs);
        let vendor_files = VENDOR_FILES
            .map(|(needs, dir, name)| Some((Some(needs), locate(&data_dirs, dir, name)?)));
        let others = programs.into_iter().chain(vendor_files).flatten().collect();
        Self { dirs, libraries, others }
    }

    /// By each name that programs know them by.
    pub(crate) fn libraries(&self) -> BTreeMap<String, PathBuf> {
        self.libraries.clone().into()
    }

    pub(crate) fn libcuda(&self) -> Option<&Path> {
        self.libraries.get(CUDA)
    }

    pub(crate) fn programs_and_vendor_files(&self, granted: Capabilities) -> Vec<Mount> {
        let wanted = self.others.iter().filter(|file| file.0.is_none_or(|it| granted.has(it)));
        wanted.map(|file| file.1.clone()).collect()
    }

    /// All of them, for a runtime that can only bind files.
    pub(crate) fn mounts(&self, granted: Capabilities) -> Vec<Mount> {
        let mut mounts = self.programs_and_vendor_files(granted);
        for dir in LIBRARY_DIRS.map(Path::new) {
            let bind = |(name, file): (_, &Path)| Mount {
                path: dir.join(name),
                host_path: file.to_owned(),
            };
            mounts.extend(self.libraries.iter().map(bind));
        }
        mounts
    }

    /// Says what a GPU lease with these capabilities lacks.
    pub(crate) fn warning(&self, granted: Capabilities) -> Option<String> {
        let needed = ESSENTIAL.iter().filter(|row| granted.has(row.0)).map(|row| row.1);
        let missing = Vec::from_iter(needed.filter(|name| self.libraries.get(name).is_none()));
        let missing = match missing.join(" or ") {
            names if !names.is_empty() => names,
            _ if self.libraries.is_empty() => "library of NVIDIA's".to_owned(),
            _ => return None,
        };
        Some(format!(
            "there is no {missing} in {:?}, so containers get none; install the driver's \
             libraries, or add their directory to cused.nvidia_dirs",
            self.dirs
        ))
    }
}

/// Whether `DriverFiles::mounts` can have a mount on this path.
pub(crate) fn is_driver_file(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    is_library(name)
        || PROGRAMS.contains(&name)
        || VENDOR_FILES.iter().any(|file| path.ends_with(file.2))
}

fn add_libraries(libraries: &mut Libraries, dir: &Path) {
    let entries = [dir, &dir.join("vdpau")].map(fs::read_dir).into_iter().flatten().flatten();
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_str().filter(|name| is_library(name)) {
            libraries.add(name, &entry.path());
        }
    }
}

/// Where the vendor files of the libraries in `dirs` may be. For `/x/usr/lib64` that is itself,
/// `/x/etc`, `/x/usr/local/share`, `/x/usr/share` and `/x/usr`.
fn data_dirs(dirs: &[PathBuf]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for dir in dirs {
        found.push(dir.clone());
        let lib = dir.ancestors().find(|it| it.ends_with("lib") || it.ends_with("lib64"));
        let Some(prefix) = lib.and_then(Path::parent) else { continue };
        let root = prefix.parent().filter(|_| prefix.ends_with("usr")).unwrap_or(prefix);
        found.extend(["etc", "usr/local/share", "usr/share"].map(|below| root.join(below)));
        found.extend([prefix.join("share"), prefix.to_owned()]);
    }
    found
}
