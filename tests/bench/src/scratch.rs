//! A directory in memory, for one part's files and mounts.

use std::path::{Path, PathBuf};

use anyhow::Result;
use integration::{Running, sh};
use launch::mounts::Detached;
use tempfile::TempDir;

pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Result<Self> {
        let dir = TempDir::with_prefix("gpugate-bench")?;
        Detached::tmpfs()?.attach(dir.path())?;
        Ok(Self(dir))
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn at(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Starts a script there.
    pub(crate) fn start(&self, script: &str) -> Running {
        Running::start(&format!("cd '{}'; {script}", self.root().display()))
    }

    /// Runs one, and gives its output.
    pub(crate) fn sh(&self, script: &str) -> String {
        self.start(script).finish().ok()
    }

    /// Mounts a source on `view`, and copies that to `copy`.
    pub(crate) fn view_and_copy(&self, source: &str) -> Running {
        let mut daemon = self.start(&format!("mkdir view; exec sysfsd mount {source} view"));
        daemon.await_output("serving");
        // Some files are there only to fail.
        self.sh("cp -a view copy || test -d copy/devices");
        daemon
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        sh(&format!("umount --lazy '{}'", self.root().display()));
    }
}
