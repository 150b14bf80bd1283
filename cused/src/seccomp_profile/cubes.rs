//! Sets of numbers as a seccomp rule can name them: those whose bits under a mask have one value.

use serde::{Deserialize, Serialize};

/// The mask and the value. The kernel ignores the upper half of an ioctl's number, as do these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Cube(pub(super) u32, pub(super) u32);

impl Cube {
    pub(super) const ALL: Self = Self(0, 0);

    pub(super) fn exactly(number: u32) -> Self {
        Self(u32::MAX, number)
    }

    pub(super) fn meets(self, other: Self) -> bool {
        (self.1 ^ other.1) & self.0 & other.0 == 0
    }

    pub(super) fn holds(self, other: Self) -> bool {
        self.0 & !other.0 == 0 && self.meets(other)
    }

    pub(super) fn and(self, other: Self) -> Option<Self> {
        self.meets(other).then_some(Self(self.0 | other.0, self.1 | other.1))
    }

    pub(super) fn without(mut self, other: Self) -> Vec<Self> {
        if !self.meets(other) {
            return vec![self];
        }
        let bits = other.0 & !self.0;
        let piece = |bit: u32| {
            self = Self(self.0 | bit, self.1 | other.1 & bit);
            Self(self.0, self.1 ^ bit)
        };
        (0..u32::BITS).map(|at| 1 << at).filter(|bit| bits & bit != 0).map(piece).collect()
    }

    pub(super) fn shifted(self, bits: u32) -> Self {
        Self(self.0 << bits, self.1 << bits)
    }

    /// A few cubes over one byte that hold just the values that are `wanted`.
    pub(super) fn cover(wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let wanted: Vec<bool> = (0..256).map(wanted).collect();
        let members = |cube: Self| (0..256).filter(move |value| value & cube.0 == cube.1);
        let all = (0..256).flat_map(|mask| (0..256).map(move |value| Self(mask, value)));
        let fitting: Vec<Self> = all
            .filter(|&cube| cube.1 & !cube.0 == 0 && members(cube).all(|it| wanted[it as usize]))
            .collect();
        let (mut left, mut chosen) = (wanted, Vec::new());
        while let Some(first) = (0..256).find(|&value| left[value as usize]) {
            let gain = |cube: &&Self| members(**cube).filter(|&it| left[it as usize]).count();
            let best = fitting.iter().filter(|cube| first & cube.0 == cube.1).max_by_key(gain);
            let best = best.copied().unwrap_or(Self(0xff, first));
            members(best).for_each(|value| left[value as usize] = false);
            chosen.push(best);
        }
        chosen
    }
}

#[test]
fn a_cover_and_a_difference_are_exact() {
    let has = |cubes: &[Cube], value| cubes.iter().any(|cube| cube.holds(Cube::exactly(value)));
    let wanted = |value: u32| value % 7 != 3 && !(200..219).contains(&value);
    let (cover, hole) = (Cube::cover(wanted), Cube(0x3c, 0x14));
    let rest = Cube(0x81, 0x80).without(hole);
    for value in 0..256 {
        assert_eq!(has(&cover, value), wanted(value));
        assert_eq!(has(&rest, value), value & 0x81 == 0x80 && value & 0x3c != 0x14);
    }
}
