//! A slot is one unit of a resource, which kubelet calls a device.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

/// What stands before each NIC in a slot's text, but for a first word.
const NEXT_NIC: &str = "+nic-";

/// A GPU, a NIC, or a GPU with its NICs. Its text names them, as in `gpu-0000:43:00.0+nic-mlx5_0`
/// or `nic-mlx5_0#3`, so a lease's labels still tell what it holds when the devices or the
/// configuration have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    /// A GPU's bus id, or a MIG instance's UUID.
    pub(crate) gpu: Option<String>,
    pub(crate) nics: Vec<String>,
    /// Which of a shared NIC's slots it is.
    pub(crate) share: Option<u32>,
}

impl Slot {
    /// Whether a NIC's name would be read back from an id, and from a list of them.
    pub(crate) fn can_name(nic: &str) -> bool {
        !nic.contains(['#', ' ']) && !nic.contains(NEXT_NIC)
    }

    pub(crate) fn has_gpu_of(&self, other: &Self) -> bool {
        self.gpu.is_some() && self.gpu == other.gpu
    }

    pub(crate) fn has_nic_of(&self, other: &Self) -> bool {
        self.nics.iter().any(|nic| other.nics.contains(nic))
    }

    pub(crate) fn parse_all(ids: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Self>> {
        ids.into_iter().map(|id| id.as_ref().parse()).collect()
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = self.gpu.iter().map(|gpu| format!("gpu-{gpu}"));
        let parts: Vec<_> = gpu.chain(self.nics.iter().map(|nic| format!("nic-{nic}"))).collect();
        f.write_str(&parts.join("+"))?;
        self.share.map_or(Ok(()), |share| write!(f, "#{share}"))
    }
}

impl FromStr for Slot {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let (devices, share) = id.split_once('#').unwrap_or((id, ""));
        let mut parts = devices.split(NEXT_NIC);
        let first = parts.next().unwrap_or_default();
        let slot = Self {
            gpu: first.strip_prefix("gpu-").filter(|it| !it.contains('+')).map(str::to_owned),
            nics: first.strip_prefix("nic-").into_iter().chain(parts).map(str::to_owned).collect(),
            share: share.parse().ok(),
        };
        let has_device = slot.gpu.is_some() || !slot.nics.is_empty();
        ensure!(has_device && slot.to_string() == id, "\"{id:.80}\" is not one of gpugate's ids");
        Ok(slot)
    }
}

#[test]
fn an_id_is_read_back_or_refused() {
    for id in ["gpu-0000:43:00.0", "nic-mlx5_0", "nic-a+b#12", "gpu-0+nic-gpu-0+nic-b"] {
        assert_eq!(id.parse::<Slot>().unwrap().to_string(), id);
    }
    for id in ["", "#1", "mlx5_0", "nic-a#", "nic-a#x", "gpu-0+mlx5_0"] {
        assert!(id.parse::<Slot>().is_err(), "{id:?}");
    }
    assert!("x".repeat(1000).parse::<Slot>().unwrap_err().to_string().len() < 120);
}
