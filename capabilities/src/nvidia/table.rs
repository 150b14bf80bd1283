//! A table: the figures that one driver's headers give for the policy's names, and its file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Kind, Version};

const FORMAT: &str = "gpugate-nvidia-table";
const VERSION: u32 = 1;
const NOTICE: &str = "by `cused nvidia-table`, from NVIDIA's headers; do not edit";

/// It holds no capability and no verdict, so a table cannot allow what the policy does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Table {
    /// The versions whose headers gave exactly these figures.
    pub drivers: Vec<Version>,
    /// Status codes and flags, by name.
    pub constants: BTreeMap<String, u32>,
    /// Every one that the driver has, allowed or not, as all must be trapped.
    escapes: BTreeMap<String, Entry>,
    /// UVM's ioctls, by name.
    uvm: BTreeMap<String, Entry>,
    controls: BTreeMap<String, Entry>,
    classes: BTreeMap<String, Entry>,
    /// C types by name.
    pub structs: BTreeMap<String, Layout>,
}

/// One request's figures in a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Entry {
    /// The request's number among those of its kind.
    #[serde(with = "hexadecimal")]
    pub number: u32,
    /// The struct of its parameters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takes: Option<String>,
    /// The only sizes with which the driver acts on an escape. It is empty if the driver takes
    /// any, and absent if the published source has no code for the escape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Vec<u32>>,
}

/// A C type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Layout {
    /// The type's size in bytes.
    pub size: usize,
    /// A hash of all its fields' names and places, which shows a change that keeps the size.
    #[serde(with = "hexadecimal")]
    pub digest: u32,
    /// The type's pointers, its suspect fields and those that the policy names. The empty path is
    /// the whole.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, Field>,
}

/// A member of a struct, at any depth.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Field {
    /// The field's offset, or that of its first element.
    pub at: usize,
    /// The field's size, or that of one element.
    pub size: usize,
    /// The length and stride of each array that it is or lies in, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrays: Vec<(usize, usize)>,
    /// Whether the field is declared as a pointer or an `NvP64`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pointer: bool,
}

/// NVIDIA's headers and the log give these numbers in hexadecimal, which JSON lacks.
mod hexadecimal {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(number: &u32, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{number:#x}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
        let text = String::deserialize(from)?;
        text.strip_prefix("0x")
            .and_then(|digits| u32::from_str_radix(digits, 16).ok())
            .ok_or_else(|| Error::custom(format!("{text:?} is not a number such as \"0x2a\"")))
    }
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

impl Table {
    /// The requests of one kind, by name.
    pub fn entries(&self, kind: Kind) -> &BTreeMap<String, Entry> {
        match kind {
            Kind::Escape => &self.escapes,
            Kind::Uvm => &self.uvm,
            Kind::Control => &self.controls,
            Kind::Class => &self.classes,
        }
    }

    /// Like [`entries`](Self::entries), for filling in.
    pub fn entries_mut(&mut self, kind: Kind) -> &mut BTreeMap<String, Entry> {
        match kind {
            Kind::Escape => &mut self.escapes,
            Kind::Uvm => &mut self.uvm,
            Kind::Control => &mut self.controls,
            Kind::Class => &mut self.classes,
        }
    }

    /// Whether the two differ only in the versions that they list.
    pub fn has_figures_of(&self, other: &Self) -> bool {
        *self == Self { drivers: self.drivers.clone(), ..other.clone() }
    }

    /// Reads a table's file. The error gives the line and the cause.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let damaged = |error| format!("{error}; make it again with `cused nvidia-table`");
        let Header { format, version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format != FORMAT {
            return Err(format!("its format is {format:?}, not {FORMAT:?}"));
        }
        if version > VERSION {
            return Err(format!(
                "this is {FORMAT} version {version}, and this release reads up to {VERSION}; upgrade gpugate"
            ));
        }
        serde_json::from_slice(bytes).map_err(damaged)
    }

    /// The table's file: JSON with one entry to a line, so that two versions can be compared.
    pub fn to_json(&self) -> String {
        fn json(value: &(impl Serialize + ?Sized)) -> String {
            serde_json::to_string(value).expect("every key is a string")
        }
        fn section(map: &BTreeMap<String, impl Serialize>) -> String {
            let line = |(name, value)| format!("\n    {}: {}", json(name), json(value));
            format!("{{{}\n  }}", map.iter().map(line).collect::<Vec<_>>().join(","))
        }
        let members = [
            ("format", json(FORMAT)),
            ("version", json(&VERSION)),
            ("generated", json(NOTICE)),
            ("drivers", json(&self.drivers)),
            ("constants", section(&self.constants)),
            ("escapes", section(&self.escapes)),
            ("uvm", section(&self.uvm)),
            ("controls", section(&self.controls)),
            ("classes", section(&self.classes)),
            ("structs", section(&self.structs)),
        ];
        let lines = members.map(|(name, value)| format!("  \"{name}\": {value}"));
        format!("{{\n{}\n}}\n", lines.join(",\n"))
    }
}
