//! Running the binary, and reading the XML of NCCL and hwloc with none of the product's code.

#![allow(dead_code, clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use integration::{Ran, sh};
use roxmltree::{Document, Node, ParsingOptions};
use serde_json::Value;

pub(crate) const SYSFSD: &str = env!("CARGO_BIN_EXE_sysfsd");

/// Exports what `sysfsd nccl` needs.
pub(crate) static SETUP: LazyLock<String> = LazyLock::new(|| {
    let debian = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/debian trixie nccl libnccl-dev");
    let nccl = std::env::var("GPUGATE_NCCL").unwrap_or_else(|_| sh(debian).ok().trim().to_owned());
    format!("export GPUGATE_NCCL={nccl} XDG_CACHE_HOME={};", env!("CARGO_TARGET_TMPDIR"))
});

/// The script `text`, with the binary under test as `sysfsd`.
pub(crate) fn in_path(text: &str) -> String {
    format!("PATH={}:$PATH; {text}", SYSFSD.trim_end_matches("/sysfsd"))
}

/// Runs a script in which `sysfsd` is the binary under test.
#[track_caller]
pub(crate) fn script(text: &str) -> Ran {
    sh(&in_path(text))
}

#[track_caller]
pub(crate) fn json(text: &str) -> Value {
    serde_json::from_str(&script(text).ok()).unwrap()
}

/// The string under `key` in each element of an array.
pub(crate) fn column<'a>(array: &'a Value, key: &str) -> Vec<&'a str> {
    array.as_array().unwrap().iter().map(|element| element[key].as_str().unwrap()).collect()
}

/// Applies `place` to each element, and gathers what it finds by name.
pub(crate) fn places(
    xml: &str,
    place: impl Fn(Node<'_, '_>) -> Vec<(String, String)>,
) -> BTreeMap<String, String> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options).unwrap();
    document.descendants().flat_map(place).collect()
}

/// The values of an attribute in the elements above a node, upwards.
pub(crate) fn above<'a>(node: Node<'a, '_>, attribute: &str) -> Vec<&'a str> {
    node.ancestors().skip(1).filter_map(|ancestor| ancestor.attribute(attribute)).collect()
}
