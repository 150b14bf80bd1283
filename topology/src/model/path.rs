//! Paths within a sysfs: relative to its root, with no empty, `.` or `..` part.

/// Real trees reach about 20; the limit bounds every recursion over a tree.
const MAX_DEPTH: usize = 64;
pub(crate) const MAX_BYTES: usize = 2048;

pub(crate) fn join(dir: &str, name: &str) -> String {
    let mut path = String::with_capacity(dir.len() + 1 + name.len());
    path.push_str(dir);
    push(&mut path, name);
    path
}

pub(crate) fn push(path: &mut String, name: &str) {
    if !path.is_empty() {
        path.push('/');
    }
    path.push_str(name);
}

/// The directory and the last part.
pub(crate) fn split(path: &str) -> (&str, &str) {
    // Parts are short, and a pattern's searcher costs more to set up than to run.
    let slash = path.bytes().rposition(|byte| byte == b'/');
    slash.map_or(("", path), |at| (&path[..at], &path[at + 1..]))
}

pub(crate) fn parent(path: &str) -> &str {
    split(path).0
}

pub(crate) fn name(path: &str) -> &str {
    split(path).1
}

pub(crate) fn parts(mut path: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let rest = &path[path.bytes().position(|byte| byte != b'/')?..];
        let part;
        (part, path) =
            rest.split_at(rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len()));
        Some(part)
    })
}

/// The directories above `path`, nearest first, without the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at])
}

/// Where a link in `dir` leads, if no other link is on the way and it stays within the root.
pub(crate) fn resolve(dir: &str, text: &str) -> Option<String> {
    parts(text).try_fold(dir.to_owned(), |at, part| match part {
        ".." => (!at.is_empty()).then(|| parent(&at).to_owned()),
        _ => Some(join(&at, part)),
    })
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) || name.len() > 255 {
        return Err(format!("{name:?} cannot be the name of a file"));
    }
    Ok(())
}

/// Checks a path that comes from a file.
pub(crate) fn check(path: &str) -> Result<(), String> {
    if path.split('/').count() > MAX_DEPTH || path.len() > MAX_BYTES {
        return Err(format!("a path is past the limit of {MAX_DEPTH} parts or {MAX_BYTES} bytes"));
    }
    path.split('/')
        .try_for_each(check_name)
        .map_err(|cause| format!("{path:?} is not a plain path below /sys: {cause}"))
}

/// The text of a link in `dir`, as the kernel spells it: up to the nearest directory that holds
/// the target's parent, so that the target's own name always appears.
pub(crate) fn relative(dir: &str, target: &str) -> String {
    let shared = parts(dir).zip(parts(parent(target))).take_while(|(a, b)| a == b).count();
    let up = parts(dir).skip(shared).count();
    let down: usize = parts(target).take(shared).map(|part| part.len() + 1).sum();
    let mut text = String::with_capacity(3 * up + target.len() - down);
    text.extend(std::iter::repeat_n("../", up));
    text + &target[down..]
}
