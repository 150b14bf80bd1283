//! A machine's processor. NCCL takes the speed between sockets from it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ids::parse_hex;
use crate::yaml::one_of;

pub(crate) const MODALIAS: &str = "devices/system/cpu/modalias";
/// The kernel's numbers for x86 vendors.
const VENDORS: [(u32, &str); 5] = [
    (0, "GenuineIntel"),
    (2, "AuthenticAMD"),
    (5, "CentaurHauls"),
    (9, "HygonGenuine"),
    (10, "  Shanghai  "),
];

/// An instruction set, under NCCL's name for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Arch {
    /// `x86_64`
    #[default]
    X86,
    /// `arm64`
    Arm,
    /// `ppc64`
    Power,
}

impl TryFrom<String> for Arch {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let names = [
            ("x86_64", Self::X86),
            ("arm64", Self::Arm),
            ("aarch64", Self::Arm),
            ("ppc64", Self::Power),
            ("ppc64le", Self::Power),
        ];
        one_of(&word, names)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86 => "x86_64",
            Self::Arm => "arm64",
            Self::Power => "ppc64",
        })
    }
}

impl From<Arch> for String {
    fn from(arch: Arch) -> Self {
        arch.to_string()
    }
}

/// A processor's identity, in the terms of `/proc/cpuinfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Cpu {
    /// The processor's instruction set.
    pub arch: Arch,
    /// On x86, such as `GenuineIntel`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    /// CPUID's family, on x86.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<u16>,
    /// CPUID's model, on x86.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<u16>,
    /// The product's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Cpu {
    /// sysfs wins: under a view, `/proc/cpuinfo` is another machine's.
    pub(crate) fn of(modalias: Option<&str>, cpuinfo: Option<&str>) -> Option<Self> {
        match (modalias.and_then(Self::from_modalias), cpuinfo.and_then(Self::from_cpuinfo)) {
            (Some(sysfs), Some(proc)) if sysfs == (Self { name: None, ..proc.clone() }) => {
                Some(proc)
            }
            (sysfs, proc) => sysfs.or(proc),
        }
    }

    fn from_modalias(text: &str) -> Option<Self> {
        let kind = text.strip_prefix("cpu:type:")?.split(':').next()?;
        let Some(numbers) = kind.strip_prefix("x86,ven") else {
            let arch = if kind.starts_with("power") {
                Arch::Power
            } else {
                kind.to_owned().try_into().ok()?
            };
            return Some(Self { arch, ..Self::default() });
        };
        let (vendor, numbers) = numbers.split_once("fam")?;
        let (family, model) = numbers.split_once("mod")?;
        let vendor = VENDORS.iter().find(|known| Some(known.0) == parse_hex(vendor))?;
        let number = |digits| u16::try_from(parse_hex(digits)?).ok();
        Some(Self {
            vendor: Some(vendor.1.to_owned()),
            family: number(family),
            model: number(model),
            ..Self::default()
        })
    }

    fn from_cpuinfo(text: &str) -> Option<Self> {
        let field = |name: &str| {
            let mut fields = text.lines().filter_map(|line| line.split_once(':'));
            fields.find(|field| field.0.trim() == name).map(|field| field.1.trim().to_owned())
        };
        if let Some(vendor) = field("vendor_id") {
            return Some(
                Self {
                    arch: Arch::X86,
                    vendor: Some(vendor),
                    family: field("cpu family").and_then(|number| number.parse().ok()),
                    model: field("model").and_then(|number| number.parse().ok()),
                    name: field("model name"),
                }
                .tidied(),
            );
        }
        if field("CPU implementer").is_some() {
            return Some(Self { arch: Arch::Arm, ..Self::default() });
        }
        let name = field("cpu").filter(|name| name.starts_with("POWER"))?;
        Some(Self { arch: Arch::Power, name: Some(name), ..Self::default() })
    }

    /// Gives the vendor CPUID's spelling, padding included, which NCCL compares exactly.
    pub(crate) fn tidied(mut self) -> Self {
        let name = self.vendor.as_deref().unwrap_or_default().trim();
        if let Some(known) = VENDORS.iter().find(|known| known.1.trim().eq_ignore_ascii_case(name))
        {
            self.vendor = Some(known.1.to_owned());
        }
        self
    }

    pub(crate) fn modalias(&self) -> Option<String> {
        let kind = match self.arch {
            Arch::X86 => {
                let vendor =
                    VENDORS.iter().find(|known| Some(known.1) == self.vendor.as_deref())?;
                format!("x86,ven{:04X}fam{:04X}mod{:04X}", vendor.0, self.family?, self.model?)
            }
            Arch::Arm => "aarch64".to_owned(),
            Arch::Power => "ppc64le".to_owned(),
        };
        Some(format!("cpu:type:{kind}:feature:"))
    }

    /// NCCL shifts CPUID's extended family where it should add it, so that 25 is its 175.
    pub fn nccl_family(&self) -> Option<u32> {
        self.family.map(u32::from).map(|family| family.min(15) + (family.saturating_sub(15) << 4))
    }

    /// The reverse. Files that people wrote have the true family, which is kept.
    pub(crate) fn family_from_nccl(number: u16) -> u16 {
        if number & 15 == 15 { 15 + (number >> 4) } else { number }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.vendor, self.family.zip(self.model)) {
            (Some(name), ..) => f.write_str(name),
            (None, Some(vendor), Some((family, model))) => {
                write!(f, "{} family {family} model {model}", vendor.trim())
            }
            _ => self.arch.fmt(f),
        }
    }
}
