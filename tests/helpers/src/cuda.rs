//! The whole life of `cuda-job`, and what it prints with each libcuda.

/// All that needs no help from the test. They need two GPUs and a NIC.
const STEPS: &str = "pageable pinned streams created host-node managed discard sparse dma-buf \
    register share-created share-pool share-ipc launch graph blocking limits green primary peer \
    multicast external fabric";

/// A libcuda, by its driver's branch.
#[derive(Clone, Copy, Debug)]
pub struct Libcuda {
    branch: u32,
    is_compat: bool,
}

impl Libcuda {
    /// The kernels that the whole job launches itself: six alone, and two runs of a graph of five.
    pub const LAUNCHES: i64 = 16;

    /// The one that `simulate-gpus` has put in place.
    pub fn installed(branch: u32) -> Self {
        Self { branch, is_compat: false }
    }

    /// A newer one, as an image brings for an older driver.
    pub fn compat(branch: u32) -> Self {
        Self { branch, is_compat: true }
    }

    /// Where a newer one's files are.
    pub fn compat_dir(self) -> Option<String> {
        self.is_compat.then(|| format!("/run/guest-kernel/cuda-compat-{}", self.branch))
    }

    /// The assignment that has a command use it.
    pub fn environment(self) -> String {
        format!("LD_LIBRARY_PATH={}", self.compat_dir().unwrap_or_default())
    }

    /// The command that takes every step.
    pub fn whole_job() -> String {
        format!("cuda-job {STEPS}")
    }

    /// What that prints. Only H100s have multicast.
    pub fn output(self, on_h100: bool) -> String {
        let versions = [(535, "12.2"), (550, "12.4"), (575, "12.9"), (590, "13.1"), (595, "13.2")];
        let version = versions.iter().find(|it| it.0 == self.branch).unwrap().1;
        let lines = STEPS.split(' ').map(|step| match step {
            "green" if self.branch < 550 => "green: lacks cuGreenCtxCreate\n".to_owned(),
            "discard" if self.branch < 580 => "discard: lacks cuMemDiscardBatchAsync\n".to_owned(),
            "multicast" if !on_h100 => "multicast: lacks multicast\n".to_owned(),
            _ => format!("{step}: ok\n"),
        });
        format!("CUDA {version}\n{}", String::from_iter(lines))
    }
}
