//! Sets of CPUs, in the kernel's two spellings.

use std::collections::BTreeSet;

use crate::inventory::number;
use crate::node::Dir;

/// The kernel's own most.
pub(crate) const MAX_CPUS: u32 = 8192;

pub(crate) type CpuSet = BTreeSet<u32>;

/// Parses words of 32 bits, the highest first. hwloc writes `0x` before each, and nothing for zero.
pub(crate) fn parse_mask(text: &str) -> Result<CpuSet, String> {
    let mut cpus = CpuSet::new();
    for (word, first) in text.rsplit(',').map(str::trim).zip((0..).step_by(32)) {
        let bits = if word.is_empty() { Some(0) } else { number(word) };
        let bits = bits.ok_or("is not a mask of 32-bit hex words, such as 0000ffff,ffffffff")?;
        cpus.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
        if cpus.last().is_some_and(|&last| last >= MAX_CPUS) {
            return Err(format!("is past the limit of {MAX_CPUS} CPUs"));
        }
    }
    Ok(cpus)
}

pub(crate) fn list(cpus: &CpuSet) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let cpus = Vec::from_iter(cpus.iter().copied());
    cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

/// A set as its two files spell it.
#[derive(Clone)]
pub(crate) struct Spelled {
    mask: String,
    list: String,
}

impl Spelled {
    /// The mask has `total` bits, which is more than any of `cpus`.
    pub(crate) fn new(cpus: &CpuSet, total: u32) -> Self {
        let total = total.max(1) as usize;
        let mut words = vec![0_u32; total.div_ceil(32)];
        for &cpu in cpus {
            words[cpu as usize / 32] |= 1 << (cpu % 32);
        }
        let word = |(index, word): (usize, &u32)| {
            let digits = (total - 32 * index).min(32).div_ceil(4);
            format!("{word:0digits$x}")
        };
        let mask = words.iter().enumerate().rev().map(word).collect::<Vec<_>>().join(",");
        Self { mask, list: list(cpus) }
    }

    pub(crate) fn write(&self, dir: &mut Dir, mask: &str, list: &str) {
        dir.add_line(mask, &self.mask).add_line(list, &self.list);
    }
}
