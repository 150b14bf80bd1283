//! The little that is read of a command line for runc or crun.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The flags before the command that take a value, in either runtime.
const GLOBAL_FLAGS: [&str; 7] =
    ["cgroup-manager", "criu", "log", "log-format", "log-level", "root", "rootless"];
/// The same for `create`, `run`, `checkpoint` and `restore`.
const COMMAND_FLAGS: [&str; 15] = [
    "b",
    "bundle",
    "console-socket",
    "empty-ns",
    "image-path",
    "lsm-mount-context",
    "lsm-profile",
    "manage-cgroups-mode",
    "network-lock",
    "page-server",
    "parent-path",
    "pid-file",
    "preserve-fds",
    "status-fd",
    "work-path",
];
/// A flag before the command that starts so is ours, and names the devices of a restore.
const OWN_PREFIX: &str = "gpugate-";

type Flag<'a> = (&'a str, Option<&'a OsStr>);

#[derive(Debug, Default)]
pub(crate) struct Arguments<'a> {
    /// The words before the command, without our own flags.
    pub(crate) globals: Vec<&'a OsStr>,
    /// The command, and the words after it.
    pub(crate) rest: &'a [OsString],
    /// Our own flags, as cused spells them.
    pub(crate) own: Vec<OsString>,
    /// The container's id, for the commands of [`COMMAND_FLAGS`].
    pub(crate) id: Option<&'a OsStr>,
    flags: Vec<Flag<'a>>,
}

/// A flag's name, and its value if that is in the same word. runc takes one dash or two.
fn split_flag(word: &OsStr) -> Option<Flag<'_>> {
    let flag = word.as_bytes().strip_prefix(b"-")?;
    let mut parts = flag.strip_prefix(b"-").unwrap_or(flag).splitn(2, |&byte| byte == b'=');
    Some((str::from_utf8(parts.next()?).ok()?, parts.next().map(OsStr::from_bytes)))
}

impl<'a> Arguments<'a> {
    pub(crate) fn parse(all: &'a [OsString]) -> Self {
        let (mut parsed, mut words) = (Self::default(), all.iter());
        while let Some((name, value)) = words.as_slice().first().and_then(|word| split_flag(word)) {
            let (word, own) = (words.next(), name.strip_prefix(OWN_PREFIX));
            let takes_next = value.is_none() && (own.is_some() || GLOBAL_FLAGS.contains(&name));
            let next = takes_next.then(|| words.next()).flatten();
            let value = value.or(next.map(OsString::as_os_str));
            if let Some(name) = own {
                parsed.own.extend([format!("--{name}").into(), value.unwrap_or_default().into()]);
            } else {
                parsed.globals.extend(word.into_iter().chain(next).map(OsString::as_os_str));
                parsed.flags.push((name, value));
            }
        }
        parsed.rest = words.as_slice();
        if matches!(parsed.command(), "create" | "run" | "checkpoint" | "restore") {
            let mut words = words.skip(1).map(OsString::as_os_str);
            while let Some(word) = words.next() {
                let Some((name, value)) = split_flag(word) else {
                    parsed.id = Some(word);
                    continue;
                };
                let value =
                    value.or_else(|| COMMAND_FLAGS.contains(&name).then(|| words.next())?);
                parsed.flags.push((name, value));
            }
        }
        parsed
    }

    pub(crate) fn command(&self) -> &'a str {
        self.rest.first().and_then(|word| word.to_str()).unwrap_or_default()
    }

    fn last(&self, names: &[&str]) -> Option<Option<&'a OsStr>> {
        self.flags.iter().rev().find(|flag| names.contains(&flag.0)).map(|flag| flag.1)
    }

    /// Whether a switch is on.
    pub(crate) fn has(&self, names: &[&str]) -> bool {
        self.last(names).is_some_and(|value| value.is_none_or(|it| it != "false"))
    }

    pub(crate) fn path(&self, names: &[&str]) -> Option<&'a Path> {
        self.last(names).flatten().map(Path::new)
    }

    /// The bundle, if the command makes a container.
    pub(crate) fn bundle(&self) -> Option<&'a Path> {
        let makes_one = matches!(self.command(), "create" | "run" | "restore") && self.id.is_some();
        makes_one.then(|| self.path(&["b", "bundle"]).unwrap_or(".".as_ref()))
    }

    /// The file in which the engine looks for an error, if it wants JSON there.
    pub(crate) fn json_log(&self) -> Option<&'a Path> {
        self.path(&["log"]).filter(|_| self.path(&["log-format"]) == Some("json".as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn only_a_command_that_makes_a_container_has_a_bundle() {
        for (line, bundle, json_log) in [
            (
                "--root /r --log /l --log-format json --systemd-cgroup create --bundle /b id",
                "/b",
                "/l",
            ),
            ("--log-format=json --log=/l create --pid-file p --bundle=/b=c id", "/b=c", "/l"),
            ("-root run --log /text run -d -b rel id", "rel", ""),
            ("run id", ".", ""),
            ("restore id --bundle /b", "/b", ""),
            ("--root create delete run", "", ""),
            ("exec id create --bundle /b", "", ""),
            ("create --bundle", "", ""),
            ("--version", "", ""),
        ] {
            let expected = [bundle, json_log].map(|it| (!it.is_empty()).then_some(Path::new(it)));
            let words = words(line);
            let parsed = Arguments::parse(&words);
            assert_eq!([parsed.bundle(), parsed.json_log()], expected, "{line}");
        }
    }

    #[test]
    fn our_own_flags_never_reach_the_runtime() {
        let line =
            words("--gpugate-gpu=0,1 --root r --gpugate-map 2=1 restore --work-path w -d id");
        let parsed = Arguments::parse(&line);
        assert_eq!(parsed.globals, words("--root r"));
        assert_eq!((parsed.rest, parsed.id), (&line[5..], Some("id".as_ref())));
        assert_eq!(parsed.own, words("--gpu 0,1 --map 2=1"));
        assert!(parsed.has(&["d", "detach"]) && !parsed.has(&["leave-running"]));
    }
}
