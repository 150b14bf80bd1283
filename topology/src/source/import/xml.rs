//! XML within limits, with errors that name the line.

use std::fmt;
use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

use crate::error::{Error, Result, bail};

const MAX_BYTES: usize = 64 << 20;
const MAX_ELEMENTS: usize = 1_000_000;
const MAX_DEPTH: usize = 48;
const MAX_ATTRIBUTES: usize = 64;

/// Blanks out comments and declarations, which NCCL's own parser accepts in any form, and refuses
/// what would cost the real parser too much. Lines keep their numbers.
pub fn plain_xml(text: &str) -> Result<String> {
    if text.len() > MAX_BYTES {
        bail!("is past the limit of {} MiB for XML", MAX_BYTES >> 20);
    }
    let mut screened = String::with_capacity(text.len());
    let (mut rest, mut depth, mut elements) = (text, 0_usize, 0);
    while let Some(start) = rest.find('<') {
        screened.push_str(&rest[..start]);
        rest = &rest[start..];
        let fail = |cause: &str| {
            let line = 1 + text[..text.len() - rest.len()].matches('\n').count();
            Error::new(format!("line {line}: {cause}"))
        };
        let until = |end: &str| rest.find(end).map(|at| at + end.len());
        let (length, attributes) = match rest.as_bytes() {
            [b'<', b'!', b'-', b'-', ..] => (until("-->"), 0),
            [b'<', b'!', b'[', ..] => (until("]]>"), 0),
            [b'<', b'?', ..] => (until("?>"), 0),
            _ => measure_tag(rest),
        };
        let length = length.ok_or_else(|| fail("the file is cut short here; copy it again"))?;
        let tag = &rest[..length];
        if tag.starts_with("<!DOCTYPE") && tag.contains('[') {
            return Err(fail("it declares entities, which no topology needs; remove its DOCTYPE"));
        }
        if tag.starts_with("<!") || tag.starts_with("<?") {
            screened.extend(tag.chars().map(|c| if c == '\n' { c } else { ' ' }));
        } else {
            screened.push_str(tag);
            if tag.starts_with("</") {
                depth = depth.saturating_sub(1);
            } else {
                elements += 1;
                depth += usize::from(!tag.ends_with("/>"));
            }
        }
        if depth > MAX_DEPTH || elements > MAX_ELEMENTS || attributes > MAX_ATTRIBUTES {
            return Err(fail(&format!(
                "it is past the limit of {MAX_ELEMENTS} elements, nested {MAX_DEPTH} deep, \
                 with {MAX_ATTRIBUTES} attributes each"
            )));
        }
        rest = &rest[length..];
    }
    Ok(screened + rest)
}

/// The length of the tag that `text` starts with, and how many quoted values it has.
fn measure_tag(text: &str) -> (Option<usize>, usize) {
    let (mut quote, mut values) = (None, 0);
    let end = text.bytes().position(|byte| {
        match quote {
            None if matches!(byte, b'"' | b'\'') => (quote, values) = (Some(byte), values + 1),
            Some(open) if open == byte => quote = None,
            _ => {}
        }
        quote.is_none() && byte == b'>'
    });
    (end.map(|end| end + 1), values)
}

pub(crate) fn parse(screened: &str) -> Result<Document<'_>> {
    Document::parse_with_options(screened, ParsingOptions::default()).map_err(|error| match error {
        roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
            let line = screened.lines().count();
            Error::new(format!("line {line}: the file is cut short here; copy it again"))
        }
        roxmltree::Error::NoRootNode => Error::new("is XML with no element, not a machine"),
        _ => Error::new(format!("line {}: this is not well-formed XML: {error}", error.pos().row)),
    })
}

/// An element, whose errors name its line.
#[derive(Clone, Copy)]
pub(super) struct Element<'a>(pub(super) Node<'a, 'a>);

impl<'a> Element<'a> {
    pub(super) fn name(self) -> &'a str {
        self.0.tag_name().name()
    }

    pub(super) fn line(self) -> u32 {
        self.0.document().text_pos_at(self.0.range().start).row
    }

    pub(super) fn error(self, cause: impl fmt::Display) -> Error {
        Error::new(format!("line {}: <{}>: {cause}", self.line(), self.name()))
    }

    pub(super) fn children(self, name: &str) -> impl Iterator<Item = Self> {
        self.0.children().filter(move |child| child.has_tag_name(name)).map(Self)
    }

    pub(super) fn descendants(self, name: &str) -> impl Iterator<Item = Self> {
        self.0.descendants().filter(move |child| child.has_tag_name(name)).map(Self)
    }

    /// An attribute that is there and not empty.
    pub(super) fn text(self, name: &str) -> Option<&'a str> {
        self.0.attribute(name).map(str::trim).filter(|text| !text.is_empty())
    }

    /// An optional attribute, which must make sense if it is there.
    pub(super) fn read<T>(
        self,
        name: &str,
        parse: impl FnOnce(&'a str) -> std::result::Result<T, String>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        parse(text).map(Some).map_err(|cause| {
            let start: String = text.chars().take(80).collect();
            self.error(format!("{name}={start:?} {cause}"))
        })
    }

    pub(super) fn number<T: FromStr>(self, name: &str) -> Result<Option<T>> {
        self.read(name, |text| text.parse().map_err(|_| "is not a number in range".to_owned()))
    }

    pub(super) fn bus_id(self, name: &str) -> Result<crate::model::ids::BusId> {
        let parse =
            |text: &str| text.parse().map_err(|_| "is not a bus id such as 0000:18:00.0".into());
        self.read(name, parse)?.ok_or_else(|| self.error(format!("it has no {name}")))
    }
}
