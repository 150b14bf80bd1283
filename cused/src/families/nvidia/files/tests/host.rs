//! Finding the driver's files on a host.

use std::path::{Path, PathBuf};

use super::{script, whose};
use crate::families::nvidia::files::{DriverFiles, is_driver_file};

#[test]
fn only_the_drivers_own_libraries_are_found_and_get_their_links() {
    let host = tempfile::tempdir().unwrap();
    script(
        host.path(),
        r"library real/libcuda.so.550.1 libcuda.so.1
          library real/libnvidia-ptxjitcompiler.so.550.1 libnvidia-ptxjitcompiler.so.1
          library lib/vdpau/libvdpau_nvidia.so.1 libvdpau_nvidia.so.1
          library lib/libGLX_nvidia.so.0 libnvidia-/../../libc.so.6
          cd lib; ln -s ../real/libcuda.so.550.1 libcuda.so.1; ln -s gone libnvidia-ml.so.1
          touch libcudart.so.12 libnvidia-container.so.1 libnvidia-ml.a; mkfifo libnvidia-cfg.so.1
          printf '\177ELF\1\1\1%64s' >libnvidia-encode.so.1",
    );
    let dirs = [host.path().join("lib"), "/none".into()];
    let found = DriverFiles::find(&dirs).libraries();
    let found = Vec::from_iter(found.iter().map(|(name, file)| format!("{name} {}", whose(file))));
    assert_eq!(
        found,
        [
            "libGLX_indirect.so.0 lib/libGLX_nvidia.so.0",
            "libGLX_nvidia.so.0 lib/libGLX_nvidia.so.0",
            "libcuda.so real/libcuda.so.550.1",
            "libcuda.so.1 real/libcuda.so.550.1",
            "libcuda.so.550.1 real/libcuda.so.550.1",
            "libnvidia-ptxjitcompiler.so.1 real/libnvidia-ptxjitcompiler.so.550.1",
            "libnvidia-ptxjitcompiler.so.550.1 real/libnvidia-ptxjitcompiler.so.550.1",
            "libvdpau_nvidia.so.1 lib/vdpau/libvdpau_nvidia.so.1",
        ]
    );
    let warning = |list: &str| DriverFiles::find(&dirs).warning(list.parse().unwrap());
    assert_eq!(warning("compute"), None);
    assert!(warning("compute,utility").unwrap().starts_with("there is no libnvidia-ml.so.1 in"));
    assert!(DriverFiles::find(&dirs[1..]).warning("video".parse().unwrap()).is_some());
}

#[test]
fn vendor_files_go_by_capability() {
    let host = tempfile::tempdir().unwrap();
    script(
        host.path(),
        "for file in usr/bin/{ls,nvidia-smi} usr/lib64/libcuda.so.1 etc/OpenCL/vendors/nvidia.icd \
             usr/share/{vulkan/icd.d/nvidia_icd.json,glvnd/egl_vendor.d/{10_nvidia,50_mesa}.json}
         do install -D /dev/null $file; done",
    );
    let dirs = ["usr/lib64", "usr/bin"].map(|dir| host.path().join(dir));
    let files = DriverFiles::find(&dirs);
    let paths = |list: &str| -> Vec<PathBuf> {
        let mounts = files.programs_and_vendor_files(list.parse().unwrap());
        mounts.into_iter().map(|mount| mount.path).collect()
    };
    let smi = "/usr/bin/nvidia-smi";
    assert_eq!(paths("utility"), [smi].map(Path::new));
    assert_eq!(paths("compute"), [smi, "/etc/OpenCL/vendors/nvidia.icd"].map(Path::new));
    let egl = "/usr/share/glvnd/egl_vendor.d/10_nvidia.json";
    assert_eq!(paths("graphics"), [smi, "/etc/vulkan/icd.d/nvidia_icd.json", egl].map(Path::new));

    // Two names of libcuda, in two directories each, and those four.
    let all = files.mounts("all".parse().unwrap());
    assert_eq!(all.iter().filter(|mount| is_driver_file(&mount.path)).count(), 8);
    assert!(!is_driver_file("/etc/ld.so.preload".as_ref()));
}
