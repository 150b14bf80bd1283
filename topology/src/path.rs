//! Paths within a sysfs: relative to its root, with no empty, `.` or `..` part.

/// Real trees reach about 20; the limit bounds every recursion over a tree.
pub(crate) const MAX_DEPTH: usize = 64;

pub(crate) fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.to_owned() } else { format!("{dir}/{name}") }
}

/// The directory and the last part.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub(crate) fn parent(path: &str) -> &str {
    split(path).0
}

pub(crate) fn name(path: &str) -> &str {
    split(path).1
}

pub(crate) fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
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
    if path.split('/').count() > MAX_DEPTH || path.len() > 2048 {
        return Err(format!("a path is past the limit of {MAX_DEPTH} parts or 2048 bytes"));
    }
    path.split('/')
        .try_for_each(check_name)
        .map_err(|cause| format!("{path:?} is not a plain path below /sys: {cause}"))
}

/// The text of a link in `dir`, as the kernel spells it: up to the nearest directory that holds
/// the target's parent, so that the target's own name always appears.
pub(crate) fn relative(dir: &str, target: &str) -> String {
    let shared = parts(dir).zip(parts(parent(target))).take_while(|(a, b)| a == b).count();
    let up = parts(dir).skip(shared).map(|_| "..");
    up.chain(parts(target).skip(shared)).collect::<Vec<_>>().join("/")
}
