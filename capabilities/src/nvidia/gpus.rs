//! A lease's GPUs. Every id or instance that passes between caller and driver is looked up here.

/// One GPU, by each of the names that the driver has for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// The N of the host's `/dev/nvidiaN`.
    pub minor: u32,
    /// It follows from the PCI address.
    pub id: u32,
    /// The driver gives these out as GPUs are first opened, so one holds only while its GPU is.
    pub instance: u32,
    /// Zero, but for a GPU that is linked to others by SLI.
    pub subdevice: u32,
    /// In binary.
    pub uuid: [u8; 16],
}

#[derive(Clone, Debug)]
pub(super) struct Gpus(pub(super) Vec<Gpu>);

impl Gpus {
    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|gpu| gpu.id.into())
    }

    pub(super) fn has_id(&self, id: u64) -> bool {
        self.ids().any(|own| own == id)
    }

    pub(super) fn has_instance(&self, instance: u64) -> bool {
        self.0.iter().any(|gpu| u64::from(gpu.instance) == instance)
    }

    pub(super) fn has_uuid(&self, uuid: &[u8]) -> bool {
        self.0.iter().any(|gpu| gpu.uuid == uuid)
    }

    pub(super) fn instance_mask(&self) -> u64 {
        self.0.iter().fold(0, |mask, gpu| mask | 1u64.checked_shl(gpu.instance).unwrap_or(0))
    }
}
