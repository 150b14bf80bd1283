//! The tables that come with gpugate.

use super::Table;

/// Each file of `tables/`, with the branch that its name starts with.
const FILES: &[(u32, &[u8])] = include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// The built-in tables of one branch.
pub fn built_in(branch: u32) -> impl Iterator<Item = Table> {
    let files = FILES.iter().filter(move |file| file.0 == branch);
    files.map(|file| Table::parse(file.1).expect("a test reads every built-in table"))
}

/// The branches that have a built-in table, in order.
pub fn built_in_branches() -> Vec<u32> {
    let mut branches: Vec<u32> = FILES.iter().map(|file| file.0).collect();
    branches.dedup();
    branches
}
