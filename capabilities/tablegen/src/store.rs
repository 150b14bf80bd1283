//! A directory of tables, which come before the built-in ones.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use capabilities::nvidia::{self, Abi, Table, Version};

/// The directory in which cused looks for tables.
pub const DEFAULT_DIR: &str = "/etc/gpugate/nvidia";
/// A table is about 80 KiB.
const MAX_BYTES: usize = 8 << 20;
const REMAKE: &str = "make it again with `cused nvidia-table`";

/// The tables that an operator has made.
#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    tables: Vec<(PathBuf, Table)>,
}

/// Which of the releases that no table lists may use another table of their branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unlisted {
    /// No such release may.
    Refused,
    /// The releases that are later than a listed one may.
    Later,
    /// Earlier ones too. These are betas, whose structs differ most.
    Any,
}

/// The table that is nearest to a driver's version.
#[derive(Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The version that it was made from.
    pub version: Version,
    /// The table's file, unless it is built in.
    pub path: Option<PathBuf>,
    /// The chosen table.
    pub table: Table,
    /// Whether the table lists the driver that it was chosen for.
    pub is_listed: bool,
}

impl Choice {
    /// Applies the policy to it.
    pub fn abi(&self) -> Result<Abi> {
        let name = self.path.as_deref().unwrap_or("the built-in table".as_ref()).display();
        let apply = if self.is_listed { Abi::new } else { Abi::for_unlisted };
        apply(self.table.clone()).map_err(|cause| anyhow!("{name}: {cause}; {REMAKE}"))
    }
}

impl Store {
    /// Reads each `.json` file in `dir`, which need not exist.
    pub fn open(dir: &Path) -> Result<Self> {
        let mut tables = Vec::new();
        for path in Self::files(dir)? {
            let table = read(&path).with_context(|| path.display().to_string())?;
            tables.push((path, table));
        }
        Ok(Self { dir: dir.to_owned(), tables })
    }

    /// Like [`open`](Self::open), but leaves out each table that cannot be read or used, and gives
    /// the causes.
    pub fn open_usable(dir: &Path) -> (Self, Vec<Error>) {
        let (mut tables, mut errors) = (Vec::new(), Vec::new());
        let files = Self::files(dir).map_err(|error| errors.push(error));
        for path in files.unwrap_or_default() {
            let usable = read(&path).and_then(|table| {
                Abi::new(table.clone()).map(|_| table).map_err(|cause| anyhow!("{cause}; {REMAKE}"))
            });
            match usable {
                Ok(table) => tables.push((path, table)),
                Err(error) => errors.push(error.context(path.display().to_string())),
            }
        }
        (Self { dir: dir.to_owned(), tables }, errors)
    }

    /// The tables' files in `dir`, in order.
    pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        };
        let mut paths: Vec<PathBuf> =
            entries.with_context(|| format!("cannot read the tables in {}", dir.display()))?;
        paths.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
        paths.sort();
        Ok(paths)
    }

    /// Every table, the built-in ones too.
    pub fn all(&self) -> Vec<Choice> {
        let built_in = nvidia::built_in_branches().into_iter().flat_map(nvidia::built_in);
        let own = self.tables.iter().map(|(path, table)| (Some(path.clone()), table.clone()));
        let choice = |(path, table): (_, Table)| {
            Some(Choice { version: table.drivers.first()?.clone(), path, table, is_listed: true })
        };
        built_in.map(|table| (None, table)).chain(own).filter_map(choice).collect()
    }

    /// The table for `version`, or else for the version before it or, failing that, after it. One
    /// of the same branch comes before any other.
    pub fn nearest(&self, version: &Version) -> Option<Choice> {
        let branches = nvidia::built_in_branches();
        let older = branches.iter().rfind(|&&branch| branch <= version.branch());
        let built_in =
            older.or(branches.first()).into_iter().flat_map(|&one| nvidia::built_in(one));
        let own = self.tables.iter().map(|(path, table)| (Some(path.clone()), table.clone()));
        // Of two that are as near, the later wins.
        let tables: Vec<_> = built_in.map(|table| (None, table)).chain(own).collect();
        let listed =
            tables.iter().flat_map(|it| it.1.drivers.iter().map(move |listed| (listed, it)));
        let (listed, (path, table)) = listed.max_by_key(|&(listed, _)| {
            let older = (listed <= version).then_some(listed);
            (listed.branch() == version.branch(), older, std::cmp::Reverse(listed))
        })?;
        let is_listed = listed == version;
        Some(Choice {
            version: listed.clone(),
            path: path.clone(),
            table: table.clone(),
            is_listed,
        })
    }

    /// The table for a running driver. With `allow_unlisted`, one of the same branch will do.
    pub fn choose(&self, version: &Version, allow_unlisted: bool) -> Result<Choice> {
        self.choose_with(version, if allow_unlisted { Unlisted::Any } else { Unlisted::Refused })
    }

    /// The table for a running driver. It is never one of another branch.
    pub fn choose_with(&self, version: &Version, unlisted: Unlisted) -> Result<Choice> {
        let (lack, cure) = (format!("no table lists NVIDIA's driver {version}"), self.cure());
        let near = self.nearest(version).filter(|near| near.version.branch() == version.branch());
        let Some(near) = near else { bail!("{lack}, or any other of its branch; {cure}") };
        let other = &near.version;
        match unlisted {
            _ if near.is_listed => Ok(near),
            Unlisted::Any => Ok(near),
            Unlisted::Later if other < version => Ok(near),
            Unlisted::Later => bail!(
                "{lack}, or an earlier one of its branch; {cure}, or pass \
                 --allow-unlisted-driver to risk the table of {other} \
                 (for cused serve, set cused.allow_unlisted_driver)"
            ),
            Unlisted::Refused => bail!(
                "{lack}, and a listed driver is required; {cure}, or use \
                 --allow-unlisted-driver instead to risk the table of {other} \
                 (for cused serve, cused.allow_unlisted_driver in place of cused.require_listed_driver)"
            ),
        }
    }

    /// What an operator does to get a table for the loaded driver into this directory.
    pub fn cure(&self) -> String {
        let is_default = self.dir == Path::new(DEFAULT_DIR);
        let output = if is_default { String::new() } else { format!(" -o {}", self.dir.display()) };
        format!("make its table with `cused nvidia-table --fetch{output}`")
    }

    /// Keeps a new table, and gives its file. If one of its branch has the same figures already,
    /// that one lists the new version too.
    pub fn add(&mut self, new: &Table) -> Result<PathBuf> {
        let version = new.drivers.first().context("the table lists no version")?;
        let is_same = |table: &Table| {
            table.drivers.iter().any(|listed| listed.branch() == version.branch())
                && table.has_figures_of(new)
        };
        let same = self.tables.iter().position(|(_, table)| is_same(table));
        let (path, mut table) = match same {
            Some(index) => self.tables.remove(index),
            None => (self.dir.join(format!("{version}.json")), new.clone()),
        };
        // A version has one table. One from an older release of gpugate gives way.
        for (old_path, old) in &mut self.tables {
            if old.drivers.contains(version) {
                old.drivers.retain(|listed| listed != version);
                let kept = old.drivers.first().map(|first| self.dir.join(format!("{first}.json")));
                kept.as_ref().map(|kept| write(kept, old)).transpose()?;
                if kept.as_ref() != Some(old_path) {
                    fs::remove_file(&old_path)
                        .with_context(|| format!("cannot remove {}", old_path.display()))?;
                }
                *old_path = kept.unwrap_or_default();
            }
        }
        self.tables.retain(|(_, table)| !table.drivers.is_empty());

        table.drivers.push(version.clone());
        table.drivers.sort();
        table.drivers.dedup();
        write(&path, &table)?;
        self.tables.push((path.clone(), table));
        Ok(path)
    }
}

fn read(path: &Path) -> Result<Table> {
    // Opening a pipe would wait for ever.
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let text = topology::read_text_within(path, MAX_BYTES)?;
    Table::parse(text.as_bytes()).map_err(|cause| anyhow!(cause))
}

fn write(path: &Path, table: &Table) -> Result<()> {
    let dir = path.parent().context("it has no directory")?;
    topology::create_dirs(dir, 0o777)
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(topology::save(path, table.to_json().as_bytes())?)
}
