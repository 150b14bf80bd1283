//! Options for the CRIU that the runtime starts, which reads them from `CRIU_CONFIG_FILE`.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

const VARIABLE: &str = "CRIU_CONFIG_FILE";

#[derive(Debug, Default)]
pub(super) struct CriuConfig(String);

/// An image chooses where its libraries are, and must not write options by that.
fn plain(path: &Path) -> Result<&str> {
    let is_plain =
        |text: &&str| !text.contains(|it: char| it.is_control() || "\"\\#[]".contains(it));
    path.to_str()
        .filter(is_plain)
        .with_context(|| format!("CRIU cannot be told of the mount {path:?}"))
}

impl CriuConfig {
    pub(super) fn leave_stopped(&mut self) {
        self.0 += "leave-stopped\n";
    }

    /// Leaves the mounts on `point` out of the dump.
    pub(super) fn skip(&mut self, point: &Path) -> Result<()> {
        self.0 += &format!("skip-mnt \"{}\"\n", plain(point)?);
        Ok(())
    }

    /// At a dump, `source` is the point again. At a restore, it is what to bind there.
    pub(super) fn external(&mut self, point: &Path, source: &Path) -> Result<()> {
        self.0 += &format!("external \"mnt[{}]:{}\"\n", plain(point)?, plain(source)?);
        Ok(())
    }

    /// The file that is returned must outlast CRIU's start. It also has the operator's own options.
    pub(super) fn give_to(&self, runtime: &mut Command) -> Result<NamedTempFile> {
        let own = env::var_os(VARIABLE).map(fs::read).transpose().context(VARIABLE)?;
        let mut file = NamedTempFile::with_prefix("gpugate-criu")?;
        file.write_all(&[&own.unwrap_or_default(), &b"\n"[..], self.0.as_bytes()].concat())?;
        runtime.env(VARIABLE, file.path());
        Ok(file)
    }
}

#[test]
fn a_path_cannot_add_an_option() {
    let mut config = CriuConfig::default();
    for path in ["/a\naction-script /b", "/a\" x", "/a]:b", "/a#"].map(Path::new) {
        assert!(config.skip(path).is_err() && config.external("/a".as_ref(), path).is_err());
    }
    config.external("/my libs/a.so".as_ref(), "/b".as_ref()).unwrap();
    assert_eq!(config.0, "external \"mnt[/my libs/a.so]:/b\"\n");
}
