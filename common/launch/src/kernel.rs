//! The running kernel, for what cannot be probed.

fn numbers(release: &str) -> Vec<u32> {
    release.split(|c: char| !c.is_ascii_digit()).take(2).filter_map(|it| it.parse().ok()).collect()
}

/// Whether the running kernel is this version, such as `6.11`, or a later one.
pub fn is_at_least(version: &str) -> bool {
    let running = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    numbers(&running) >= numbers(version)
}
