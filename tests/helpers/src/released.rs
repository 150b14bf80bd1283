//! Reads the lists of what earlier releases offered, which are in `tests/suites/released`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sh;

/// Every release's list of that name.
pub fn files(name: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../suites/released");
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = entries.filter(|it| it.is_dir()).map(|it| it.join(name)).collect();
    assert!(!files.is_empty(), "{} has no release", folder.display());
    files
}

/// The lines of those lists, without comments and blank lines.
pub fn lines(name: &str) -> Vec<String> {
    let text: String = files(name).iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}

/// In such a list, a line that starts with `$ ` is a question, and JSON follows as its answer.
fn transcript(name: &str) -> Vec<(String, Value)> {
    let parse = |block: &str| {
        let (question, answer) = block.split_once('\n').unwrap();
        (question.to_owned(), serde_json::from_str(answer).expect(question))
    };
    let all: Vec<_> =
        format!("\n{}", lines(name).join("\n")).split("\n$ ").skip(1).map(parse).collect();
    assert!(!all.is_empty(), "{name} is empty");
    all
}

/// Each daemon's name, with a request and its reply.
pub fn control_messages() -> Vec<(String, Value, Value)> {
    let split = |(question, reply): (String, Value)| {
        let (daemon, request) = question.split_once(' ').unwrap();
        (daemon.to_owned(), serde_json::from_str(request).unwrap(), reply)
    };
    transcript("control.txt").into_iter().map(split).collect()
}

/// Gathers each key's path, such as `.gpus[].name`, both alone and with the type of its value.
fn gather_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    keys.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| gather_keys(item, &format!("{path}[]"), keys));
            "array"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, item)| gather_keys(item, &format!("{path}.{key}"), keys));
            "object"
        }
    };
    keys.insert(format!("{path}: {kind}"));
}

/// Asserts that `found` has every key of `old`, with a value of the same type unless that was null.
#[track_caller]
pub fn assert_has_keys(found: &Value, old: &Value, what: &str) {
    let [mut has, mut had] = [BTreeSet::new(), BTreeSet::new()];
    gather_keys(found, "", &mut has);
    gather_keys(old, "", &mut had);
    let lacking: Vec<_> = had.difference(&has).collect();
    assert!(lacking.is_empty(), "{what} lacks {lacking:?}:\n{found}");
}

/// Runs the commands of the list `name` after `setup`, and asserts that each prints its old keys.
pub fn assert_outputs_have_their_keys(name: &str, setup: &str) {
    for (command, old) in transcript(name) {
        let output = sh(&format!("{setup} {command}")).ok();
        assert_has_keys(&serde_json::from_str(&output).expect(&command), &old, &command);
    }
}

/// Runs that program's lines of `commands.txt` in an empty directory, and asserts that it takes
/// their arguments. Most then fail, as nothing that they name exists.
pub fn assert_commands_parse(binary: &str) {
    let (program, dir) = (binary.rsplit('/').next().unwrap(), tempfile::tempdir().unwrap());
    let run = |arguments: &str| {
        let ran = sh(&format!("cd '{}'; exec '{binary}' {arguments}", dir.path().display()));
        // 101 is a panic, as for arguments that are declared wrongly.
        (ran.status != 101 && !ran.stderr.contains("try '--help'"), ran.stderr)
    };
    assert!(!run("--no-such-flag").0, "a usage error is no longer recognised");
    let lines = lines("commands.txt");
    let own: Vec<_> =
        lines.iter().filter_map(|line| line.strip_prefix(program)?.strip_prefix(' ')).collect();
    assert!(!own.is_empty(), "no command is listed for {program}");
    for arguments in own {
        let (parses, log) = run(arguments);
        assert!(parses, "`{program} {arguments}` does not parse:\n{log}");
    }
}
