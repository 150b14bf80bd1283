//! Lists the differences between two tables.

use std::collections::{BTreeMap, BTreeSet};

use capabilities::nvidia::{Kind, Table};

/// A line for each struct, request and constant that differs.
pub fn changes(old: &Table, new: &Table) -> Vec<String> {
    let mut lines = compare("struct", &old.structs, &new.structs, |old, new| {
        if old.size == new.size {
            format!("has other fields in the same {} bytes", new.size)
        } else {
            format!("goes from {} to {} bytes", old.size, new.size)
        }
    });
    for kind in Kind::ALL {
        lines.extend(compare(
            &kind.to_string(),
            old.entries(kind),
            new.entries(kind),
            |old, new| {
                if old.number == new.number {
                    "takes other parameters".to_owned()
                } else {
                    format!("goes from number {:#x} to {:#x}", old.number, new.number)
                }
            },
        ));
    }
    lines.extend(compare("constant", &old.constants, &new.constants, |old, new| {
        format!("goes from {old:#x} to {new:#x}")
    }));
    lines
}

fn compare<T: PartialEq>(
    what: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    describe: impl Fn(&T, &T) -> String,
) -> Vec<String> {
    let line = |name: &String| {
        let change = match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) => (old != new).then(|| describe(old, new))?,
            (Some(_), None) => "is gone".to_owned(),
            (None, _) => "is new".to_owned(),
        };
        Some(format!("{what} {name} {change}"))
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(line).collect()
}
