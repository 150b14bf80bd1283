//! libFuzzer on the target that `FUZZ_TARGET` names. `integration/fuzz/run` builds and starts it.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: fuzz::write_seeds(), |input: &[u8]| fuzz::run(input));

/// Without libFuzzer, it replays the files that it is given.
#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    std::env::args_os().skip(1).try_for_each(|file| std::fs::read(file).map(|it| fuzz::run(&it)))
}
