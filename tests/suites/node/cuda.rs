//! Real libcuda under podman, with the libraries that the lease or the image brings.

use std::fs;

use integration::cuda::Libcuda;
use integration::gpusim::{assert_driver_is_idle, count};
use integration::sh;

use crate::runtime::{Lease, Log, ROOT, podman, prepare};

/// Puts the suite's own driver back, and takes the image's cuda-compat away.
struct Reset;

impl Drop for Reset {
    fn drop(&mut self) {
        sh(&format!("rm -rf {ROOT}/usr/local/cuda; simulate-gpus 4"));
    }
}

fn does_a_whole_job(libcuda: Libcuda, driver: &str) {
    prepare();
    let _reset = Reset;
    sh(&format!(
        "simulate-gpus 4 {driver}; cp --remove-destination /usr/bin/cuda-job {ROOT}/usr/bin"
    ))
    .ok();
    if let Some(files) = libcuda.compat_dir() {
        let compat = format!("{ROOT}/usr/local/cuda/compat");
        fs::create_dir_all(&compat).unwrap();
        sh(&format!("cp -a {files}/lib{{cuda.,nvidia-ptxjit}}* {compat}")).ok();
    }
    let log = Log::from_now();
    let lease = Lease::new("cuda", "--gpu 1 --gpu 2 --uverbs rxe0");
    let (podman, job) = (podman("crun"), Libcuda::whole_job());
    let ran = sh(&format!("{podman} --device gpugate.io/lease=cuda --rootfs {ROOT} {job}"));
    assert_eq!(ran.ok(), libcuda.output(driver.contains("hopper")));
    drop(lease);
    let log = log.text();
    assert!(log.contains("lease cuda: removed") && !log.contains("denied"), "{log}");
    assert!(count("launches") >= Libcuda::LAUNCHES);
    assert_driver_is_idle();
}

#[test]
fn libcuda_535_does_a_whole_job() {
    does_a_whole_job(Libcuda::installed(535), "535 hopper=1");
}

#[test]
fn libcuda_550_does_a_whole_job() {
    does_a_whole_job(Libcuda::installed(550), "550");
}

#[test]
fn an_images_cuda_compat_575_does_a_whole_job() {
    does_a_whole_job(Libcuda::compat(575), "550 hopper=1");
}
