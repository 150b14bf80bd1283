//! The snapshot file: YAML with one line to an attribute, so that it reads and diffs well.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use nix::errno::Errno;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_saphyr::{DoubleQuoted, FlowMap};

use crate::error::{Error, Result, bail};
use crate::input;
use crate::model::catalog::DATA_DIRECT;
use crate::model::cpu::Cpu;
use crate::model::gpu::Gpu;
use crate::model::ids::BusId;
use crate::model::limits::{Budget, MAX_VALUE_BYTES};
use crate::model::node::{Attribute, Dir, Node};
use crate::model::path;
use crate::model::snapshot::{Facts, Snapshot};
use crate::yaml::{self, Format};

pub(crate) const FORMAT: Format = Format { name: "gpugate-snapshot", version: 3 };
const MAX_LINES: usize = 2_000_000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    format: String,
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    assumed: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cpu: Option<Cpu>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    separate_vfs: bool,
    /// This key is new in version 3.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    data_direct: BTreeMap<BusId, BusId>,
    /// This key is new in version 3.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    acs_redirect: BTreeSet<BusId>,
    #[serde(default)]
    gpus: Vec<Gpu>,
    sys: BTreeMap<DirPath, BTreeMap<Name, Entry>>,
    /// Written last: YAML cut at the end of a line is still YAML.
    end: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct DirPath(String);

impl TryFrom<String> for DirPath {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        path::check(&text).map(|()| Self(text))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        path::check_name(&text).map(|()| Self(text))
    }
}

/// A file or a link. A read-only text file, the usual case, is just a string.
struct Entry(Node);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<Text> {
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Text>,
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| text.bytes().all(|b| matches!(b, b' '..=b'~' | b'\n' | b'\t')))
}

fn errno_named(name: &str) -> Option<Errno> {
    static NAMES: LazyLock<BTreeMap<String, Errno>> = LazyLock::new(|| {
        let known = (1..256).map(Errno::from_raw).filter(|&errno| errno != Errno::UnknownErrno);
        known.map(|errno| (format!("{errno:?}"), errno)).collect()
    });
    NAMES.get(name).copied()
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let quoted = |text: &str| Some(DoubleQuoted(text.to_owned()));
        let mut fields = Fields { text: None, hex: None, errno: None, link: None, mode: None };
        match &self.0 {
            Node::Dir(_) => unreachable!("directories are keys, not entries"),
            Node::Link(target) => fields.link = quoted(target),
            Node::File(Attribute { mode, value }) => {
                match value.as_deref().map(|bytes| (bytes, as_text(bytes))) {
                    Ok((_, Some(text))) if *mode == Attribute::READ_ONLY => {
                        return quoted(text).serialize(serializer);
                    }
                    Ok((_, Some(text))) => fields.text = quoted(text),
                    Ok((bytes, None)) => fields.hex = quoted(&hex::encode(bytes)),
                    Err(errno) => fields.errno = Some(format!("{errno:?}")),
                }
                if *mode != Attribute::READ_ONLY {
                    fields.mode = quoted(&format!("{mode:04o}"));
                }
            }
        }
        FlowMap(fields).serialize(serializer)
    }
}

impl TryFrom<Fields<String>> for Entry {
    type Error = String;

    fn try_from(fields: Fields<String>) -> std::result::Result<Self, String> {
        let Fields { text, hex, errno, link, mode } = fields;
        let value = match (text, hex, errno, link) {
            (Some(text), None, None, None) => Ok(text.into_bytes()),
            (None, Some(digits), None, None) => {
                Ok(hex::decode(digits).map_err(|error| format!("bad hex: {error}"))?)
            }
            (None, None, Some(name), None) => Err(errno_named(&name)
                .ok_or_else(|| format!("{name:?} is not an errno such as EINVAL"))?),
            (None, None, None, Some(target)) => {
                return path::check(&target).map(|()| Self(Node::Link(target)));
            }
            _ => return Err("an entry needs exactly one of text, hex, errno and link".to_owned()),
        };
        if value.as_ref().is_ok_and(|bytes| bytes.len() > MAX_VALUE_BYTES) {
            return Err("a value is past the limit of 1 MiB".to_owned());
        }
        let mode = mode.map_or(Ok(Attribute::READ_ONLY), |mode| {
            u16::from_str_radix(&mode, 8)
                .ok()
                .filter(|&bits| bits <= 0o777)
                .ok_or_else(|| format!("{mode:?} is not a mode such as \"0644\""))
        })?;
        Ok(Self(Node::File(Attribute { mode, value })))
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct EntryVisitor;

        impl<'de> Visitor<'de> for EntryVisitor {
            type Value = Entry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(
                    r#"a quoted string such as "16\n", or a map with text, hex, errno or link"#,
                )
            }

            fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Entry, E> {
                Fields { text: Some(text.to_owned()), ..Fields::default() }
                    .try_into()
                    .map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> std::result::Result<Entry, A::Error> {
                let fields =
                    Fields::<String>::deserialize(de::value::MapAccessDeserializer::new(map))?;
                fields.try_into().map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_any(EntryVisitor)
    }
}

/// Counting lines takes a moment, where parsing them takes long.
fn check_lines(text: &str) -> Result<()> {
    if text.lines().nth(MAX_LINES).is_some() {
        bail!("the snapshot is past the limit of {MAX_LINES} lines, one for each attribute");
    }
    Ok(())
}

pub(crate) fn parse(text: &str) -> Result<Snapshot> {
    check_lines(text)?;
    let document = yaml::parse_within::<Document>(text, yaml::MAX_SNAPSHOT_NODES);
    if !document.as_ref().map_or_else(|_| text.contains("\nend: true"), |document| document.end) {
        let detail = document.err().map(|error| format!(" ({error})")).unwrap_or_default();
        bail!(
            "the snapshot is truncated: it stops at line {} with no `end: true`{detail}; copy or capture it again",
            text.lines().count()
        );
    }
    let Document { assumed, cpu, separate_vfs, data_direct, acs_redirect, gpus, sys: dirs, .. } =
        document?;
    let (mut sys, mut budget) = (Dir::default(), Budget::default());
    for (DirPath(dir), entries) in dirs {
        // A parent sorts first, so a file in a directory's way is there by now.
        if let Some((file, _)) = sys.obstacle(&dir) {
            bail!("{file} is both a directory and a file or link; remove one of them");
        }
        budget.spend_on_dirs(&sys, &dir).map_err(|cause| Error::new(format!("{dir}: {cause}")))?;
        sys.make(&dir).0.extend(entries.into_iter().map(|(name, entry)| (name.0, entry.0)));
    }
    let cpu = cpu.map(Cpu::tidied).or_else(|| Cpu::of(sys.text(crate::model::cpu::MODALIAS), None));
    let facts = Facts { cpu, gpus, separate_vfs, acs_redirect, assumed, ..Facts::default() };
    let mut snapshot = Snapshot::complete(sys, facts)?;
    check_data_direct(&snapshot, &data_direct)?;
    snapshot.facts.data_direct = data_direct;
    Ok(snapshot)
}

fn check_data_direct(
    Snapshot { inventory, .. }: &Snapshot,
    pairs: &BTreeMap<BusId, BusId>,
) -> Result<()> {
    let nics = inventory.ibdev_functions(|_| true);
    for (nic, function) in pairs {
        if !nics.contains(nic) {
            bail!("data_direct: `sys` has no RDMA device on {nic}; each key is a NIC's function");
        }
        if inventory.functions.get(function).is_none_or(|function| function.id != DATA_DIRECT) {
            bail!(
                "data_direct: {nic}: `sys` has no data-direct function ({DATA_DIRECT}) at {function}"
            );
        }
    }
    Ok(())
}

/// What is made up or repaired can outgrow what a file may hold, which could then not be read.
fn check_limits(dir: &str, entries: &BTreeMap<Name, Entry>) -> std::result::Result<(), String> {
    path::check(dir)?;
    entries.iter().try_for_each(|(Name(name), Entry(node))| match node {
        Node::Link(target) => path::check(target),
        Node::File(Attribute { value: Ok(bytes), .. }) if bytes.len() > MAX_VALUE_BYTES => {
            Err(format!("{name} is past the limit of 1 MiB"))
        }
        _ => Ok(()),
    })
}

impl Snapshot {
    /// The snapshot's file. Equal snapshots give equal bytes.
    pub fn to_yaml(&self) -> Result<String> {
        let mut sys = BTreeMap::new();
        self.sys.walk("", &mut |at, dir| {
            let leaves = dir.0.iter().filter(|(_, node)| !matches!(node, Node::Dir(_)));
            let leaves: BTreeMap<_, _> =
                leaves.map(|(name, node)| (Name(name.clone()), Entry(node.clone()))).collect();
            // A directory that holds only others is implied by them.
            if !at.is_empty() && (dir.0.is_empty() || !leaves.is_empty()) {
                sys.insert(DirPath(at.to_owned()), leaves);
            }
        });
        for (DirPath(dir), entries) in &sys {
            check_limits(dir, entries).map_err(|cause| Error::new(format!("{dir}: {cause}")))?;
        }
        let Facts { cpu, gpus, separate_vfs, data_direct, acs_redirect, assumed, former_ids: _ } =
            self.facts.clone();
        let is_newest = !data_direct.is_empty()
            || !acs_redirect.is_empty()
            || gpus
                .iter()
                .any(|gpu| gpu.mig.is_some() || gpu.xgmi.is_some() || gpu.nvlink_clique.is_some());
        let document = Document {
            format: FORMAT.name.to_owned(),
            // The oldest that holds it, so that a node that is not yet upgraded can read it.
            version: if is_newest { FORMAT.version } else { 2 },
            assumed,
            cpu,
            separate_vfs,
            data_direct,
            acs_redirect,
            gpus,
            sys,
            end: true,
        };
        let text = yaml::write(&document)?;
        input::check_size(text.len(), input::MAX_BYTES)?;
        check_lines(&text)?;
        Ok(text)
    }

    /// Writes the snapshot's file. Whatever happens, `file` is then either whole or as it was.
    pub fn save(&self, file: &Path) -> Result<()> {
        let text = self.to_yaml().map_err(|error| error.in_file(file))?;
        crate::output::save(file, text.as_bytes())
    }
}
