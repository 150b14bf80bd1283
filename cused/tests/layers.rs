//! The layers of cused, sysfsd and topology, read from their sources. A crate's order is the first
//! `text` block of its `lib.rs`: one layer on each line, the highest first.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path below `crate`.
type Module = Vec<String>;

/// Each file's text, by its module. Files of tests may use any layer, and are left out.
struct Crate(BTreeMap<Module, String>);

/// Adds each path in `tokens` to `found`. `prefix` is what stands before a `use`'s braces, and
/// `inline` how many modules of the same file are around the tokens.
fn paths(tokens: TokenStream, prefix: &[String], inline: usize, found: &mut Vec<Module>) {
    let (mut path, mut colons, mut is_module) = (prefix.to_vec(), 0, false);
    let end = |path: &mut Module, found: &mut Vec<Module>| {
        let own = path.iter().take(inline).take_while(|name| *name == "super").count();
        found.extend((path.len() > own + 1).then(|| path[own..].to_vec()));
        *path = prefix.to_vec();
    };
    for token in tokens {
        match token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(name) => {
                if colons != 2 && path.len() > prefix.len() {
                    end(&mut path, found);
                }
                is_module |= name == "mod";
                path.push(name.to_string());
            }
            TokenTree::Group(group) if colons == 2 && group.delimiter() == Delimiter::Brace => {
                paths(group.stream(), &std::mem::take(&mut path), inline, found);
            }
            TokenTree::Group(group) => {
                end(&mut path, found);
                paths(group.stream(), &[], inline + usize::from(is_module), found);
                is_module = false;
            }
            TokenTree::Punct(mark) if colons == 2 && mark.as_char() == '*' => path.push("*".into()),
            _ => {
                end(&mut path, found);
                is_module = false;
            }
        }
        colons = 0;
    }
    end(&mut path, found);
}

impl Crate {
    fn read(name: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        let files = walkdir::WalkDir::new(&root).into_iter().map(|file| file.unwrap().into_path());
        let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "rs"));
        Self::of(files.map(|file| {
            let name = file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
            (name, fs::read_to_string(&file).unwrap())
        }))
    }

    fn of(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let module = |(file, text): (String, String)| {
            let names = file.trim_end_matches(".rs").split('/').map(str::to_owned);
            (Module::from_iter(names.filter(|name| name != "mod" && name != "lib")), text)
        };
        let is_checked = |it: &Module| *it != ["main"] && it.iter().all(|name| name != "tests");
        Self(files.into_iter().map(module).filter(|file| is_checked(&file.0)).collect())
    }

    /// The other files whose items a file names, and those of its own submodules.
    fn imports(&self, from: &Module) -> BTreeSet<&Module> {
        let mut found = Vec::new();
        paths(self.0[from].parse().unwrap(), &[], 0, &mut found);
        let file_of = |path: Module| {
            let mut whole = from.clone();
            for name in path {
                match name.as_str() {
                    "crate" => whole.clear(),
                    "super" => drop(whole.pop()),
                    "self" => {}
                    _ => whole.push(name),
                }
            }
            (0..=whole.len()).rev().find_map(|end| Some(self.0.get_key_value(&whole[..end])?.0))
        };
        let children = self.0.keys().filter(|it| it.split_last().is_some_and(|it| it.1 == from));
        found.into_iter().filter_map(file_of).chain(children).filter(|&to| to != from).collect()
    }

    /// Each top-level module's line in the crate's documentation.
    fn layers(&self) -> BTreeMap<&str, usize> {
        let lines = self.0[&Module::new()].lines().map(|line| line.trim_start_matches("//! "));
        let block = lines.skip_while(|line| *line != "```text").skip(1);
        let mut layers = BTreeMap::new();
        for (level, line) in block.take_while(|line| *line != "```").enumerate() {
            let names = line.split("  ").next().unwrap().split(", ");
            layers.extend(names.map(|name| (name, level)));
        }
        layers
    }

    /// Each import that is not of the same top-level module, or of one on a lower line.
    fn upward_imports(&self) -> Vec<String> {
        let (layers, mut faults) = (self.layers(), Vec::new());
        let level = |module: &Module| {
            let Some(top) = module.first() else { return 0 };
            1 + layers.get(top.as_str()).unwrap_or_else(|| panic!("lib.rs gives {top} no layer"))
        };
        for from in self.0.keys() {
            let is_upward = |to: &&Module| to.first() != from.first() && level(to) <= level(from);
            let upward = self.imports(from).into_iter().filter(is_upward);
            faults.extend(upward.map(|to| format!("{} uses {}", spell(from), spell(to))));
        }
        faults
    }

    /// The files that are in a cycle of imports, or between two cycles.
    fn cycles(&self) -> Vec<String> {
        let mut graph: BTreeMap<_, _> = self.0.keys().map(|it| (it, self.imports(it))).collect();
        loop {
            let before = graph.clone();
            graph.retain(|file, imports| {
                imports.iter().any(|it| before.contains_key(it))
                    && before.values().any(|imports| imports.contains(file))
            });
            if graph.len() == before.len() {
                return graph.into_keys().map(spell).collect();
            }
        }
    }
}

fn spell(module: &Module) -> String {
    if module.is_empty() { "the crate's root".to_owned() } else { module.join("::") }
}

const NONE: [&str; 0] = [];

#[test]
fn no_import_goes_up_a_layer() {
    for name in ["cused", "sysfsd", "topology"] {
        assert_eq!(Crate::read(name).upward_imports(), NONE, "in {name}");
    }
}

#[test]
fn no_files_of_cused_import_each_other_in_a_cycle() {
    assert_eq!(Crate::read("cused").cycles(), NONE);
}

#[test]
fn only_sys_allows_unsafe_code() {
    let Crate(files) = Crate::read("cused");
    let allowing = files.iter().filter(|file| file.1.contains("unsafe_code"));
    assert_eq!(Vec::from_iter(allowing.map(|file| spell(file.0))), ["sys"]);
}

#[test]
fn each_way_to_name_a_module_is_seen() {
    let with = |text: &str| {
        let order = "//! ```text\n//! top\n//! left, right   two peers\n//! ```";
        let files =
            [("lib.rs", order), ("top.rs", "use crate::left::inner::Low;"), ("right.rs", "")];
        let files = files.into_iter().chain([("left/mod.rs", ""), ("left/inner.rs", text)]);
        Crate::of(files.map(|(file, text)| (file.to_owned(), text.to_owned())))
    };
    for upward in [
        "use crate::top::High;",
        "use crate::{left::inner::Low, top::{self}};",
        "use super::super::top::*;",
        "fn low() -> u8 { dbg!(crate::top::high()) }",
        "mod inline { use super::super::super::top; }",
    ] {
        assert_eq!(with(upward).upward_imports(), ["left::inner uses top"], "{upward}");
        assert_eq!(with(upward).cycles(), ["left::inner", "top"], "{upward}");
    }
    assert_eq!(with("use crate::right::Peer;").upward_imports(), ["left::inner uses right"]);
    assert_eq!(with("use super::Shared;").cycles(), ["left", "left::inner"]);
    let harmless =
        with("// crate::top\nconst A: &str = \"crate::top\"; mod tests { use super::*; }");
    assert!(harmless.upward_imports().is_empty() && harmless.cycles().is_empty());
}
