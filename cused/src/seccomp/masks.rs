//! Sets of ioctl numbers, or of other arguments, as a runtime's seccomp rule can name them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::lease::IoctlSet;

/// The numbers whose bits under the first field are the second field. Like the kernel, a mask
/// ignores the upper half of an ioctl's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mask(pub(super) u32, pub(super) u32);

impl Mask {
    pub(super) const ALL: Self = Self(0, 0);

    /// Masks that hold just the numbers of `sets`, with none inside another.
    pub(crate) fn of_ioctls<'a>(sets: impl IntoIterator<Item = &'a IoctlSet>) -> Vec<Self> {
        let split = |&IoctlSet { mask, value, any_of }| {
            let bits = (0..u32::BITS).map(|at| 1 << at).filter(move |bit| any_of & bit != 0);
            bits.chain((any_of == 0).then_some(0)).map(move |bit| Self(mask | bit, value | bit))
        };
        let all: BTreeSet<Self> = sets.into_iter().flat_map(split).collect();
        let is_within_another = |one: &Self| all.iter().any(|it| it != one && it.contains(*one));
        all.iter().copied().filter(|one| !is_within_another(one)).collect()
    }

    pub(super) const fn exactly(number: u32) -> Self {
        Self(u32::MAX, number)
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        (self.1 ^ other.1) & self.0 & other.0 == 0
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.0 & !other.0 == 0 && self.overlaps(other)
    }

    pub(super) fn and(self, other: Self) -> Option<Self> {
        self.overlaps(other).then_some(Self(self.0 | other.0, self.1 | other.1))
    }

    pub(super) fn without(mut self, other: Self) -> Vec<Self> {
        if !self.overlaps(other) {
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

    /// A few masks over one byte that hold just the values that are `wanted`.
    pub(super) fn cover(wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let wanted: Vec<bool> = (0..256).map(wanted).collect();
        let members = |mask: Self| (0..256).filter(move |value| value & mask.0 == mask.1);
        let all = (0..256).flat_map(|bits| (0..256).map(move |value| Self(bits, value)));
        let fitting: Vec<Self> = all
            .filter(|&mask| mask.1 & !mask.0 == 0 && members(mask).all(|it| wanted[it as usize]))
            .collect();
        let (mut left, mut chosen) = (wanted, Vec::new());
        while let Some(first) = (0..256).find(|&value| left[value as usize]) {
            let gain = |mask: &&Self| members(**mask).filter(|&it| left[it as usize]).count();
            let best = fitting.iter().filter(|mask| first & mask.0 == mask.1).max_by_key(gain);
            let best = best.copied().unwrap_or(Self(0xff, first));
            members(best).for_each(|value| left[value as usize] = false);
            chosen.push(best);
        }
        chosen
    }
}

#[test]
fn a_cover_and_a_difference_are_exact() {
    let has = |masks: &[Mask], value| masks.iter().any(|mask| mask.contains(Mask::exactly(value)));
    let wanted = |value: u32| value % 7 != 3 && !(200..219).contains(&value);
    let (cover, hole) = (Mask::cover(wanted), Mask(0x3c, 0x14));
    let rest = Mask(0x81, 0x80).without(hole);
    for value in 0..256 {
        assert_eq!(has(&cover, value), wanted(value));
        assert_eq!(has(&rest, value), value & 0x81 == 0x80 && value & 0x3c != 0x14);
    }
}
