//! What `suites/guest/replace.c` prints.

/// The ways that ended so: `changed`, `held` or `denied`.
pub fn ways_that_end<'a>(output: &'a str, end: &str) -> Vec<&'a str> {
    let pairs = output.lines().filter_map(|line| line.split_once(' '));
    pairs.filter(|pair| pair.1 == end).map(|pair| pair.0).collect()
}

/// Asserts that a page of the window counted as sealed, and that nothing changed it.
#[track_caller]
pub fn assert_no_way_wins(output: &str) {
    assert_eq!(ways_that_end(output, "changed"), [""; 0], "{output}");
    assert_eq!(ways_that_end(output, "denied")[..3], ["private", "segment", "above"], "{output}");
    // One way is a 32-bit call.
    let ways = if cfg!(target_arch = "x86_64") { 27 } else { 26 };
    assert_eq!(ways_that_end(output, "held").len(), ways, "{output}");
}
