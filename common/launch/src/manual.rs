//! Man pages and shell completions, from a program's own command line.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

/// Writes them into `dir`, below `man` and `completions`.
pub fn write(mut command: Command, dir: &Path) -> Result<u8> {
    let (name, man, completions) =
        (command.get_name().to_owned(), dir.join("man"), dir.join("completions"));
    let mut write = || {
        [&man, &completions].into_iter().try_for_each(fs::create_dir_all)?;
        clap_mangen::generate_to(command.clone(), &man)?;
        [Shell::Bash, Shell::Fish, Shell::Zsh].into_iter().try_for_each(|shell| {
            clap_complete::generate_to(shell, &mut command, &name, &completions).map(drop)
        })
    };
    write().with_context(|| format!("cannot write to {}", dir.display())).map(|()| 0)
}
