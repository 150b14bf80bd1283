//! Finds the user's own NCCL.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const ARCHIVE: &str = "libnccl_static.a";
const HOW_TO_GET: &str = "install libnccl-dev (from NVIDIA's repository, Ubuntu's multiverse or Debian's contrib), \
    or unpack it with `apt-get download libnccl-dev && dpkg-deb -x libnccl-dev_*.deb nccl` and pass `--nccl nccl`; \
    a source build leaves one in build/lib";
const PREFIX_VARIABLES: [&str; 6] =
    ["NCCL_HOME", "NCCL_ROOT", "NCCL_DIR", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"];
const PATH_VARIABLES: [&str; 2] = ["LIBRARY_PATH", "LD_LIBRARY_PATH"];
const PREFIXES: [&str; 4] = ["/usr/local", "/usr/local/cuda", "/opt/nccl", "/"];

/// The archive that `named` is or holds; without that, an installed one.
pub fn find(named: Option<&Path>) -> Result<PathBuf> {
    let archive = match named {
        Some(dir) if dir.is_dir() => below(dir)
            .with_context(|| format!("{}: holds no {ARCHIVE}; {HOW_TO_GET}", dir.display()))?,
        Some(file) => file.to_owned(),
        None => {
            let variables =
                PREFIX_VARIABLES.into_iter().chain(PATH_VARIABLES).filter_map(env::var_os);
            let dirs = variables.flat_map(|dirs| env::split_paths(&dirs).collect::<Vec<_>>());
            let mut dirs = dirs.filter(|dir| dir.is_absolute()).chain(PREFIXES.map(PathBuf::from));
            dirs.find_map(|dir| below(&dir)).with_context(|| {
                format!("found no {ARCHIVE}; name one with --nccl, or {HOW_TO_GET}")
            })?
        }
    };
    let name = archive.display();
    if !archive.metadata().with_context(|| format!("{name}: cannot read it"))?.is_file() {
        bail!("{name}: is not a file; name a {ARCHIVE}");
    }
    let mut start = Vec::new();
    File::open(&archive)
        .and_then(|file| file.take(24).read_to_end(&mut start))
        .with_context(|| format!("{name}: cannot read it"))?;
    match &start[..] {
        b if b.starts_with(b"!<arch>\ndebian-binary") => {
            bail!(
                "{name}: is a package; unpack it with `dpkg-deb -x FILE nccl`, and pass `--nccl nccl`"
            )
        }
        b if b.starts_with(b"!<arch>\n") => Ok(archive.canonicalize()?),
        b if b.starts_with(b"\x7fELF") => {
            bail!(
                "{name}: is a shared library, which has CUDA's runtime built in and needs a real driver; for {ARCHIVE}, {HOW_TO_GET}"
            )
        }
        _ => bail!("{name}: is not a static library; for {ARCHIVE}, {HOW_TO_GET}"),
    }
}

fn below(prefix: &Path) -> Option<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let dirs = ["", "usr", "build"].map(|dir| prefix.join(dir));
    let candidates = dirs
        .iter()
        .flat_map(|dir| ["", "lib", "lib64", &multiarch].map(|lib| dir.join(lib).join(ARCHIVE)));
    candidates.into_iter().find(|path| path.is_file())
}
