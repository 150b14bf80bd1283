//! PCIe links.

use std::fmt;

use serde::Serialize;

use crate::model::node::Dir;

/// GT/s of each generation.
const SPEEDS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

/// A PCIe link's speed and width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// 1 for 2.5 GT/s, up to 7.
    pub generation: u32,
    /// The link's width.
    pub lanes: u32,
}

impl Link {
    pub(crate) const GENERATIONS: std::ops::RangeInclusive<u32> = 1..=7;
    pub(crate) const WIDTHS: [u32; 7] = [16, 8, 4, 2, 1, 12, 32];

    pub(crate) fn x16(generation: u32) -> Self {
        Self { generation, lanes: 16 }
    }

    /// Goes by the number alone: kernels and vendors spell the unit in several ways.
    pub(crate) fn generation_of(speed: &str) -> Option<u32> {
        let number = speed.trim().split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let number: f64 = number.parse().ok()?;
        Self::GENERATIONS.zip(SPEEDS).find(|known| known.1 == number).map(|known| known.0)
    }

    /// The widest link that carries this many GB/s, which is all that hwloc records.
    pub(crate) fn carrying(gigabytes: f64) -> Option<Self> {
        let of_width = |lanes| Self::GENERATIONS.map(move |generation| Self { generation, lanes });
        let error = |link: &Self| (link.gigabytes() / gigabytes - 1.0).abs();
        let links = || Self::WIDTHS.into_iter().flat_map(of_width);
        // Gen2 x16 and Gen3 x8 are 1.6% apart; Gen6's encoding costs 4% more than hwloc once reckoned.
        [0.005, 0.05].into_iter().find_map(|near| links().find(|link| error(link) < near))
    }

    /// Reads a function's `max` or `current` link. A VF or an emulated device has neither.
    pub(crate) fn read(function: &Dir, which: &str) -> Option<Self> {
        let generation = Self::generation_of(function.text(&format!("{which}_link_speed"))?)?;
        let lanes = function.text(&format!("{which}_link_width"))?.parse().ok()?;
        (1..=32).contains(&lanes).then_some(Self { generation, lanes })
    }

    /// The names and lines of its two files.
    pub(crate) fn files(self, which: &str) -> [(String, String); 2] {
        [
            (format!("{which}_link_speed"), format!("{:.1} GT/s PCIe", self.transfers())),
            (format!("{which}_link_width"), self.lanes.to_string()),
        ]
    }

    /// Adds the files that a function lacks.
    pub(crate) fn write(self, function: &mut Dir, which: &str) {
        for (name, line) in self.files(which) {
            function.add_line(&name, line);
        }
    }

    /// The link that two ends negotiate: the lower speed and the lower width.
    pub(crate) fn meet(self, other: Self) -> Self {
        Self {
            generation: self.generation.min(other.generation),
            lanes: self.lanes.min(other.lanes),
        }
    }

    fn transfers(self) -> f64 {
        SPEEDS[self.generation as usize - 1]
    }

    /// GB/s in one direction, after the line encoding.
    pub fn gigabytes(self) -> f64 {
        let encoding = match self.generation {
            ..=2 => 8.0 / 10.0,
            3..=5 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        self.transfers() * encoding * f64::from(self.lanes) / 8.0
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.lanes)
    }
}
