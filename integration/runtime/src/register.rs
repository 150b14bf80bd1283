//! `register` and `unregister`: changing an engine's file, and putting it back.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use service::records;

use crate::engines::Engine;
use crate::wrapper::{self, CRUN_NAME};

#[derive(Args)]
pub(crate) struct Target {
    engine: Engine,
    /// The engine's configuration, in place of the usual one
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

/// A missing file is an empty one.
fn read(file: &Path) -> Result<String> {
    match fs::symlink_metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        _ => Ok(topology::read_text(file)?),
    }
}

/// podman asks a runtime in the same way.
fn can_checkpoint(runtime: &str) -> bool {
    let help = Command::new(runtime).args(["checkpoint", "--help"]).output();
    help.is_ok_and(|help| help.status.success())
}

impl Target {
    fn file(&self) -> &Path {
        self.file.as_deref().unwrap_or(self.engine.file())
    }

    /// The file as it was without gpugate. No engine reads a file with this ending.
    fn original(&self) -> PathBuf {
        let mut name = self.file().as_os_str().to_owned();
        name.push(".before-gpugate");
        name.into()
    }

    fn program(&self) -> Result<PathBuf> {
        let own = std::env::current_exe()?;
        let link = own.with_file_name(CRUN_NAME);
        let is_crun =
            self.engine.prefers_crun() && link.exists() && wrapper::find("crun").is_some();
        Ok(if is_crun { link } else { own })
    }

    fn in_file(&self) -> String {
        self.file().display().to_string()
    }

    /// The file's bytes without the runtime: the original's, unless more has changed since.
    /// `None` stands for no file.
    fn without_runtime(&self) -> Result<Option<Vec<u8>>> {
        let (now, before) = (read(self.file())?, read(&self.original())?);
        let removed = self.engine.remove(&now, &before).with_context(|| self.in_file())?;
        let Some(program) = removed.program else {
            return Ok(fs::read(self.file()).ok());
        };
        let is_as_written = [false, true].into_iter().any(|is_default| {
            self.engine.add(&before, &program, is_default).is_ok_and(|written| written == now)
        });
        Ok(match is_as_written {
            true => fs::read(self.original()).ok(),
            false => Some(removed.text.into_bytes()),
        })
    }

    pub(crate) fn register(&self, is_default: bool) -> Result<()> {
        let (file, program) = (self.file(), self.program()?);
        let program = program.to_str().context("this program's path is not UTF-8")?;
        // Nothing is written unless the file can take the runtime.
        self.engine.add(&read(file)?, program, is_default).with_context(|| self.in_file())?;
        let before = self.without_runtime()?;
        if let Some(dir) = file.parent().filter(|dir| !dir.as_os_str().is_empty()) {
            topology::create_dirs(dir, 0o755)
                .with_context(|| format!("cannot make {}", dir.display()))?;
        }
        if let Some(before) = before {
            // The copy has the file's mode, as that may hold a registry's password.
            fs::copy(file, self.original()).with_context(|| self.in_file())?;
            topology::save(&self.original(), &before)?;
        } else {
            records::remove(&self.original())?;
        }
        let text = self.engine.add(&read(&self.original())?, program, is_default)?;
        topology::save(file, text.as_bytes())?;
        tracing::info!("{} has the runtime gpugate{}", file.display(), self.engine.next_step());
        // Once a container runs under crun, it is too late to choose runc.
        if self.engine == Engine::Podman && program.ends_with(CRUN_NAME) && !can_checkpoint(program)
        {
            tracing::warn!(
                "crun is built without CRIU; start a container that you may want to checkpoint or \
                 move with `--runtime {}`, which needs runc",
                std::env::current_exe()?.display()
            );
        }
        Ok(())
    }

    pub(crate) fn unregister(&self) -> Result<()> {
        let (file, before) = (self.file(), self.without_runtime()?);
        if before != fs::read(file).ok() {
            match before {
                Some(before) => topology::save(file, &before)?,
                None => records::remove(file)?,
            }
            let next = self.engine.next_step();
            tracing::info!("{} no longer has the runtime gpugate{next}", file.display());
        }
        records::remove(&self.original())
    }
}
