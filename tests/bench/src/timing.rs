//! Times that can be compared on a machine whose speed drifts.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// Does its work and gives a figure, usually seconds.
pub(crate) type Sample<'a> = &'a mut dyn FnMut() -> Result<f64>;

/// The median of each, over rounds in which they take turns. One round more warms them up.
pub(crate) fn medians<const N: usize>(rounds: usize, mut all: [Sample<'_>; N]) -> Result<[f64; N]> {
    let mut figures = [const { Vec::new() }; N];
    for _ in 0..=rounds {
        for (sample, figures) in all.iter_mut().zip(&mut figures) {
            figures.push(sample()?);
        }
    }
    Ok(figures.map(|mut figures| {
        figures[1..].sort_by(f64::total_cmp);
        figures[1 + rounds / 2]
    }))
}

/// The seconds that `work` takes, on average.
pub(crate) fn time(times: u32, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..times).try_for_each(|_| work())?;
    Ok(start.elapsed().as_secs_f64() / f64::from(times))
}

/// The seconds until a command has succeeded.
pub(crate) fn time_command(command: &mut Command) -> Result<f64> {
    time(1, || {
        let output =
            command.stdin(Stdio::null()).output().with_context(|| format!("{command:?}"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
        Ok(())
    })
}
