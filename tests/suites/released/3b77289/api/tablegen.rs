use std::fmt::Debug;
use std::path::{Path, PathBuf};

use tablegen::*;

api! {
    const DEFAULT_DIR: &str;
    fn changes(&capabilities::nvidia::Table, &capabilities::nvidia::Table) -> Vec<String>;
    fn generate(&Path) -> anyhow::Result<capabilities::nvidia::Table>;

    struct Choice {
        version: capabilities::nvidia::Version, path: Option<PathBuf>,
        table: capabilities::nvidia::Table, ..
    }
    impl Choice: Debug, Send, Sync;
    fn Choice::abi(&Choice) -> anyhow::Result<capabilities::nvidia::Abi>;

    impl Store: Debug, Send, Sync;
    fn Store::open(&Path) -> anyhow::Result<Store>;
    fn Store::all(&Store) -> Vec<Choice>;
    fn Store::nearest(&Store, &capabilities::nvidia::Version) -> Option<Choice>;
    fn Store::choose(&Store, &capabilities::nvidia::Version, bool) -> anyhow::Result<Choice>;
    fn Store::add(&mut Store, &capabilities::nvidia::Table) -> anyhow::Result<PathBuf>;
}
