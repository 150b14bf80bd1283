//! Types and constants, as the compiler describes them in its debugging information.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use capabilities::nvidia::{Field, Layout};
use gimli::{AttributeValue, DwTag, EndianSlice, LittleEndian, UnitOffset};
use object::{Object, ObjectSection};

/// No real struct nests nearly so deep.
const MAX_DEPTH: usize = 64;

/// What matters of one debugging entry.
struct Node {
    tag: DwTag,
    name: Option<String>,
    of_type: Option<UnitOffset>,
    size: Option<usize>,
    /// A member's offset, or an array's length.
    figure: Option<usize>,
    children: Vec<UnitOffset>,
}

#[derive(Default)]
pub(crate) struct Types {
    nodes: HashMap<UnitOffset, Node>,
    typedefs: HashMap<String, UnitOffset>,
    pub(crate) enumerators: HashMap<String, u64>,
}

impl Types {
    /// Reads a linked file that was compiled from one source.
    pub(crate) fn read(elf: &[u8]) -> Result<Self> {
        let file = object::File::parse(elf)?;
        let dwarf = gimli::Dwarf::load(|id| {
            let data = file.section_by_name(id.name()).map(|section| section.data()).transpose()?;
            anyhow::Ok(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
        })?;
        let unit = dwarf.unit(dwarf.units().next()?.context("it has no debugging information")?)?;

        let mut types = Self::default();
        let mut ancestors = Vec::new();
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            let number = |name| entry.attr_value(name).and_then(|value| value.udata_value());
            let index = |name| number(name).and_then(|number| usize::try_from(number).ok());
            let name = entry.attr_value(gimli::DW_AT_name);
            let name = name.map(|name| dwarf.attr_string(&unit, name)).transpose()?;
            let node = Node {
                tag: entry.tag(),
                name: name.map(|name| name.to_string_lossy().into_owned()),
                of_type: match entry.attr_value(gimli::DW_AT_type) {
                    Some(AttributeValue::UnitRef(offset)) => Some(offset),
                    _ => None,
                },
                size: index(gimli::DW_AT_byte_size),
                figure: index(gimli::DW_AT_data_member_location)
                    .or(index(gimli::DW_AT_count))
                    .or(index(gimli::DW_AT_upper_bound).and_then(|last| last.checked_add(1))),
                children: Vec::new(),
            };
            match (node.tag, node.name.clone(), number(gimli::DW_AT_const_value)) {
                (gimli::DW_TAG_typedef, Some(name), _) => {
                    types.typedefs.insert(name, entry.offset());
                }
                (gimli::DW_TAG_enumerator, Some(name), Some(value)) => {
                    types.enumerators.insert(name, value);
                }
                _ => {}
            }
            ancestors.truncate(entry.depth().try_into()?);
            if let Some(parent) = ancestors.last().and_then(|parent| types.nodes.get_mut(parent)) {
                parent.children.push(entry.offset());
            }
            ancestors.push(entry.offset());
            types.nodes.insert(entry.offset(), node);
        }
        Ok(types)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.typedefs.contains_key(name)
    }

    /// A type's layout, with those of its fields that `keep` accepts.
    pub(crate) fn layout(&self, name: &str, keep: impl Fn(&str, &Field) -> bool) -> Result<Layout> {
        let mut fields = Vec::new();
        let mut layout = Layout::default();
        let start = self.typedefs.get(name).copied();
        layout.size = self
            .flatten(start, "", Field::default(), 0, &mut fields)
            .with_context(|| format!("cannot lay out {name}"))?;
        // FNV-1a: the standard library promises no hash that stays the same.
        layout.digest = fields
            .iter()
            .flat_map(|(path, field)| {
                let arrays =
                    field.arrays.iter().map(|(length, stride)| format!("{length}x{stride}"));
                let arrays: String = arrays.collect();
                format!("{path} {} {} {arrays} {};", field.at, field.size, field.pointer)
                    .into_bytes()
            })
            .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        layout.fields = fields.into_iter().filter(|(path, field)| keep(path, field)).collect();
        Ok(layout)
    }

    fn node(&self, offset: Option<UnitOffset>) -> Result<&Node> {
        offset.and_then(|offset| self.nodes.get(&offset)).context("a type is missing")
    }

    /// Lists a field of this type and all within it, and returns the type's size.
    fn flatten(
        &self,
        of_type: Option<UnitOffset>,
        path: &str,
        mut field: Field,
        depth: usize,
        into: &mut Vec<(String, Field)>,
    ) -> Result<usize> {
        ensure!(depth < MAX_DEPTH, "{path} is nested too deep");
        let node = self.node(of_type)?;
        match node.tag {
            gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => {
                field.pointer |= node.name.as_deref() == Some("NvP64");
                return self.flatten(node.of_type, path, field, depth + 1, into);
            }
            gimli::DW_TAG_array_type => {
                let mut size =
                    self.flatten(node.of_type, path, Field::default(), depth + 1, &mut Vec::new())?;
                let outer = field.arrays.len();
                for &dimension in node.children.iter().rev() {
                    let length = self.node(Some(dimension))?.figure;
                    let length = length.with_context(|| format!("{path} has no fixed length"))?;
                    field.arrays.insert(outer, (length, size));
                    size = size.checked_mul(length).context("it is too large")?;
                }
                self.flatten(node.of_type, path, field, depth + 1, into)?;
                return Ok(size);
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                for &member in &node.children {
                    let member = self.node(Some(member))?;
                    if member.tag == gimli::DW_TAG_member {
                        let names = [path, member.name.as_deref().unwrap_or("(anonymous)")];
                        let mut inner = field.clone();
                        inner.at += member.figure.unwrap_or(0);
                        let path = names.join(".");
                        let path = path.trim_start_matches('.');
                        self.flatten(member.of_type, path, inner, depth + 1, into)?;
                    }
                }
            }
            gimli::DW_TAG_pointer_type => field.pointer = true,
            _ => {}
        }
        // Clang leaves a pointer's size out.
        let size = node.size.or(field.pointer.then_some(size_of::<u64>()));
        field.size = size.with_context(|| format!("{path} has no size"))?;
        let size = field.size;
        into.push((path.to_owned(), field));
        Ok(size)
    }
}
