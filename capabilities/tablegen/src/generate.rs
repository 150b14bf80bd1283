//! Makes a driver's table from its source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use capabilities::nvidia::policy::{self, Rule};
use capabilities::nvidia::{Entry, Kind, Table};

use crate::compile::Headers;
use crate::source::Source;

/// Makes the table for the source in `dir`. It needs a C compiler: `cc`, or the one in `CC`.
pub fn generate(dir: &Path) -> Result<Table> {
    let source = Source(dir);
    let version = source.version()?;
    let mut table = figures(&source).with_context(|| dir.display().to_string())?;
    table.drivers = vec![version];
    Ok(table)
}

fn rules() -> impl Iterator<Item = (Kind, &'static Rule)> {
    Kind::ALL.into_iter().flat_map(|kind| kind.rules().iter().map(move |rule| (kind, rule)))
}

fn figures(source: &Source<'_>) -> Result<Table> {
    let (escapes, uvm) = (source.escapes()?, source.uvm_ioctls()?);
    let constants: BTreeSet<&str> =
        rules().flat_map(|(_, rule)| rule.constants()).chain(policy::CONSTANTS.to_vec()).collect();
    let mut macros = constants.clone();
    macros.extend(escapes.keys().chain(&uvm).map(String::as_str));
    macros.extend(rules().map(|(_, rule)| rule.name()));
    let headers = Headers::compile(source, &macros)?;
    let types = &headers.0;

    let mut table = Table::default();
    for name in constants {
        table.constants.extend(headers.constant(name).map(|value| (name.to_owned(), value)));
    }
    let mut add = |kind, name: &str, takes: Option<String>, sizes| {
        let mut entry = Entry::default();
        (entry.number, entry.takes, entry.sizes) = (headers.constant(name)?, takes, sizes);
        table.entries_mut(kind).insert(name.to_owned(), entry);
        Some(())
    };
    // An ioctl without a number would not be trapped, so these two kinds must be whole.
    for (name, structs) in &escapes {
        let size = |name: &String| u32::try_from(types.layout(name, |_, _| false).ok()?.size).ok();
        let sizes = structs.as_ref().map(|structs| {
            structs.iter().map(size).collect::<Option<Vec<u32>>>().unwrap_or_default()
        });
        add(Kind::Escape, name, None, sizes).with_context(|| format!("{name} has no number"))?;
    }
    for name in &uvm {
        let is_allowed = Kind::Uvm.rules().iter().any(|rule| rule.name() == name);
        let takes = Some(format!("{name}_PARAMS")).filter(|takes| is_allowed && types.has(takes));
        add(Kind::Uvm, name, takes, None).with_context(|| format!("{name} has no number"))?;
    }
    let (implemented, declared) = (source.implemented_controls()?, source.declared_controls()?);
    for name in Kind::Control.rules().iter().map(Rule::name) {
        let takes = headers.constant(name).and_then(|number| implemented.get(&number));
        let takes = takes.or(declared.get(name).filter(|takes| types.has(takes)));
        add(Kind::Control, name, takes.cloned(), None);
    }
    let classes = source.classes()?;
    for rule in Kind::Class.rules() {
        if let Some(takes) = classes.get(rule.name()).or(rule.takes().map(|_| &None)) {
            add(Kind::Class, rule.name(), takes.clone(), None);
        }
    }

    // Each struct, with the rules that look into it.
    let mut wanted: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    for (kind, rule) in rules() {
        let Some(entry) = table.entries(kind).get(rule.name()) else { continue };
        if let Some(takes) = rule.takes().or(entry.takes.as_deref()) {
            wanted.entry(takes).or_default().push(rule);
        }
        for pointee in rule.pointees() {
            wanted.entry(pointee).or_default();
        }
    }
    let mut structs = BTreeMap::new();
    for (name, rules) in wanted.into_iter().filter(|(name, _)| types.has(name)) {
        let layout = types.layout(name, |path, field| {
            field.pointer
                || policy::is_suspect(path)
                || rules.iter().any(|rule| rule.mentions(path))
        })?;
        structs.insert(name.to_owned(), layout);
    }
    table.structs = structs;
    Ok(table)
}
