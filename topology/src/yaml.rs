//! YAML as people save it, within limits.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_saphyr::Error as YamlError;
use serde_saphyr::budget::BudgetBreach;

use crate::error::{Error, Result, bail};

/// A kind of file, and the newest version of it that this release reads.
pub(crate) struct Format {
    pub(crate) name: &'static str,
    pub(crate) version: u32,
}

/// A number in a range, quoted or not, checked while the parser still knows its line.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Within<const MIN: u32, const MAX: u32>(pub(crate) u32);

pub(crate) type Version = Within<1, { u32::MAX }>;

impl<const MIN: u32, const MAX: u32> TryFrom<String> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number
            .map(Self)
            .ok_or(format!("{text:?} is not a whole number within the limits of {MIN} to {MAX}"))
    }
}

/// Looks a word up, in any case.
pub(crate) fn one_of<T: Copy, const N: usize>(
    word: &str,
    words: [(&str, T); N],
) -> std::result::Result<T, String> {
    let found = words.iter().find(|known| known.0.eq_ignore_ascii_case(word));
    found
        .map(|known| known.1)
        .ok_or_else(|| format!("{word:?} is not one of {}", words.map(|known| known.0).join(", ")))
}

/// The keys that every file starts with.
#[derive(Default, Deserialize)]
pub(crate) struct Header {
    pub(crate) format: Option<String>,
    version: Option<Version>,
}

impl Header {
    pub(crate) fn of(text: &str) -> Result<Self> {
        // These lines alone are enough for a file that is large, cut short or of a newer layout.
        let lines =
            text.lines().filter(|line| line.starts_with("format:") || line.starts_with("version:"));
        let quick: Self = parse(&lines.take(2).collect::<Vec<_>>().join("\n")).unwrap_or_default();
        if quick.format.is_some() && quick.version.is_some() {
            return Ok(quick);
        }
        let is_snapshot = text.contains("gpugate-snapshot");
        parse_within(text, if is_snapshot { MAX_SNAPSHOT_NODES } else { MAX_NODES })
    }

    pub(crate) fn check_version(&self, format: &Format) -> Result<()> {
        let Format { name, version: newest } = format;
        match self.version.map(|version| version.0) {
            None => {
                bail!("the version is missing; if the file is whole, add `version: {newest}`")
            }
            Some(version) if version > *newest => {
                bail!(
                    "this is {name} version {version}, and this release reads up to {newest}; upgrade gpugate"
                )
            }
            Some(_) => Ok(()),
        }
    }
}

/// Reads a YAML file that starts with this `format`, and a `version` up to this one.
pub fn read<T: DeserializeOwned>(file: &Path, name: &'static str, version: u32) -> Result<T> {
    let read = || {
        let text = crate::input::read_text(file)?;
        let header = if text.trim().is_empty() { Header::default() } else { Header::of(&text)? };
        if header.format.as_deref() != Some(name) {
            bail!("must start with `format: {name}` and `version: {version}`");
        }
        header.check_version(&Format { name, version })?;
        parse(&text)
    };
    read().map_err(|error| error.in_file(file))
}

/// The keys and values of any file but a snapshot. A description of the largest machine has fewer.
const MAX_NODES: usize = 200_000;
/// An attribute has two, and a link four.
pub(crate) const MAX_SNAPSHOT_NODES: usize = 6_000_000;

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    parse_within(text, MAX_NODES)
}

pub(crate) fn parse_within<T: DeserializeOwned>(text: &str, max_nodes: usize) -> Result<T> {
    // Without aliases a file cannot hold more than this, so only their expansion is cut short.
    let most = text.len() + 100_000;
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Otherwise the parser refuses more than 32 lines of comment in a row.
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_events: 2 * most,
            max_nodes: most.min(max_nodes),
            max_total_scalar_bytes: 2 * most,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|it| format!("line {}: ", it.line())).unwrap_or_default();
        match &error {
            YamlError::Budget { breach: BudgetBreach::Nodes { .. }, .. } if max_nodes <= most => {
                return Error::new(format!(
                    "{line}it is past the limit of {max_nodes} keys and values"
                ));
            }
            YamlError::Budget { breach: BudgetBreach::Depth { .. }, .. } => return too_deep(&line),
            YamlError::ExternalMessage { msg, .. } if msg.contains("recursion limit") => {
                return too_deep(&line);
            }
            _ => {}
        }
        // Text pasted from a web page has these, and they look like spaces.
        match text.lines().position(|line| line.contains('\u{a0}')) {
            Some(index) => Error::new(format!("{error}; line {} has a no-break space", index + 1)),
            None => Error::new(error),
        }
    })
}

fn too_deep(line: &str) -> Error {
    Error::new(format!("{line}lists and maps are nested too deep"))
}

pub(crate) fn write(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).map_err(Error::new)
}
